#include "core/device/cuda/library.h"

#include <dlfcn.h>

#include "core/base/fail.h"

namespace tutti::detail::gpu {

Library::Library(std::string file, const std::string& folder)
    : file_(std::move(file)), handle_(dlopen(file_.c_str(), RTLD_NOW)) {
  if (handle_) return;
  const std::string cause = dlerror();
  if (!folder.empty()) handle_ = dlopen((folder + '/' + file_).c_str(), RTLD_NOW);
  if (!handle_) {
    fail(ErrorKind::Unavailable, "cannot load {}; install it, or add its folder to LD_LIBRARY_PATH",
         cause);
  }
}

void* Library::find(const char* function) const {
  void* address = dlsym(handle_, function);
  if (!address) fail(ErrorKind::Unavailable, "{} is too old: it lacks {}", file_, function);
  return address;
}

}  // namespace tutti::detail::gpu
