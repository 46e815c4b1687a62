// Waiting without the GIL, and without missing Ctrl-C.
#include <cxxabi.h>
#include <unistd.h>

#include <exception>
#include <utility>

#include "core/base/fail.h"
#include "core/base/interruption.h"
#include "python/binding/binding.h"

namespace tutti::python {
namespace {

thread_local bool is_in_signal_handler = false;

bool has_handler_raised() {
  if (gettid() != getpid()) return false;  // Only the main thread runs handlers.
  const PyGILState_STATE state = PyGILState_Ensure();
  const bool was_in_handler = std::exchange(is_in_signal_handler, true);
  const bool has_raised = PyErr_Occurred() != nullptr || PyErr_CheckSignals() != 0;
  is_in_signal_handler = was_in_handler;
  PyGILState_Release(state);
  return has_raised;
}

void take_gil(PyThreadState* thread) {
  try {
    PyEval_RestoreThread(thread);
  } catch (const abi::__forced_unwind&) {
    // An older Python that is exiting ends its daemon threads here. Unwinding would abort.
    while (true) pause();
  }
}

}  // namespace

void without_gil(const std::function<void()>& action) {
  std::exception_ptr failure;
  PyThreadState* const thread = PyEval_SaveThread();
  try {
    const detail::Interruptible interruptible(has_handler_raised);
    action();
  } catch (...) {
    failure = std::current_exception();
  }
  take_gil(thread);
  if (PyErr_Occurred() != nullptr) throw nb::python_error();
  if (failure) std::rethrow_exception(failure);
}

void refuse_in_signal_handler(const char* action) {
  if (!is_in_signal_handler) return;
  detail::fail(ErrorKind::InvalidState,
               "a signal's handler cannot {} while it interrupts a call. Raise an exception there, "
               "or set a flag.",
               action);
}

}  // namespace tutti::python
