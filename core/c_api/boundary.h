// What all of the C functions share: handles, checks of arguments, and the catching of exceptions.
#pragma once

// The library defines the functions that those macros wrap.
#undef TUTTI_CALL_SITES

#include <algorithm>
#include <cstring>
#include <string>
#include <string_view>

#include <tutti/checkpoint.h>
#include <tutti/comm.h>
#include <tutti/tutti.h>

#include "core/base/fail.h"

struct tutti_communicator {
  tutti::Communicator group;
  std::string backend;
};

struct tutti_checkpoint {
  tutti::Communicator group;
  tutti_checkpoint_options options = {};
  tutti::Checkpoint contents{group};
};

namespace tutti::detail::c_api {

tutti_status status_of(const Error& error);

/// Inside a catch block: keeps the exception's text for `tutti_last_error`.
TUTTI_INTERNAL tutti_status status_of_current_exception() noexcept;

template <class Action>
tutti_status guarded(const Action& action) noexcept {
  try {
    action();
    return TUTTI_OK;
  } catch (...) {
    return status_of_current_exception();
  }
}

/// What `tutti_call_site` was last told on this thread. It serves one call, so that a later one
/// through a pointer does not show it.
TUTTI_INTERNAL CallSite take_site() noexcept;

/// For each function that has a macro. It takes the site even if the action fails at once.
template <class Action>
tutti_status guarded_at_site(const Action& action) noexcept {
  return guarded([&] { action(take_site()); });
}

template <class T>
T& required(T* pointer, std::string_view name) {
  if (pointer == nullptr) refuse("`{}` is NULL.", name);
  return *pointer;
}

/// A caller that was compiled against an older header has a shorter struct.
template <class Options>
Options read_options(const Options* given) {
  Options options{};
  if (given == nullptr) return options;
  if (given->struct_size < sizeof given->struct_size) {
    refuse("the options' struct_size is not set. Start them from their TUTTI_..._OPTIONS value.");
  }
  std::memcpy(&options, given, std::min(given->struct_size, sizeof options));
  return options;
}

std::size_t checked_product(std::size_t count, std::size_t factor);
DType to_dtype(tutti_dtype dtype);
Op to_op(tutti_op op);
Device to_device(const Communicator& group, int on_gpu);
CallOptions to_call_options(const tutti_call_options& options, CallSite site);

}  // namespace tutti::detail::c_api
