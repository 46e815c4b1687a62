// What the parts of the module `tutti._core` share. The Python files beside it give its names their
// public form, and keep each call's memory alive.
#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>

#include <functional>

#include <tutti/comm.h>

namespace tutti::python {

namespace nb = nanobind;

/// A Python object's elements, which stay in place while this lives.
struct Memory {
  View view;
  nb::object owner;
  nb::ndarray<nb::ro> lease = {};

  operator View() const { return view; }
  operator ConstView() const { return view; }
};

/// Runs `action` while other threads run Python. On the main thread its waits run the handlers of
/// signals, and end with the exception of one that raises.
void without_gil(const std::function<void()>& action);
/// For what would pull a group from under the wait that a signal's handler has interrupted.
void refuse_in_signal_handler(const char* action);

void bind_memory(nb::module_& module);
void bind_calls(nb::module_& module, nb::class_<Communicator>& group);
void bind_sampler(nb::module_& module);

}  // namespace tutti::python
