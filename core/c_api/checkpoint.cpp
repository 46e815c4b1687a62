#include <cstdint>
#include <span>
#include <utility>
#include <vector>

#include "core/c_api/boundary.h"

using namespace tutti;
using namespace tutti::detail::c_api;

tutti_status tutti_checkpoint_create(tutti_communicator* group,
                                     const tutti_checkpoint_options* options,
                                     tutti_checkpoint** checkpoint) {
  return guarded([&] {
    required(checkpoint, "checkpoint") = nullptr;
    *checkpoint = new tutti_checkpoint{required(group, "group").group, read_options(options)};
  });
}

tutti_status tutti_checkpoint_add(tutti_checkpoint* checkpoint, const char* name, void* data,
                                  const size_t* shape, size_t dimensions, tutti_dtype dtype,
                                  int on_gpu) {
  return guarded([&] {
    tutti_checkpoint& target = required(checkpoint, "checkpoint");
    required(name, "name");
    if (dimensions > 0) required(shape, "shape");
    const DType type = to_dtype(dtype);
    std::size_t bytes = size_of(type);
    std::vector<std::int64_t> extents;
    for (const std::size_t extent : std::span(shape, dimensions)) {
      bytes = checked_product(extent, bytes);
      extents.push_back(static_cast<std::int64_t>(extent));
    }
    if (bytes > 0 && data == nullptr) detail::refuse("the `data` of \"{}\" is NULL.", name);
    const View view(data, bytes / size_of(type), type, to_device(target.group, on_gpu));
    target.contents.add(name, view, extents);
  });
}

tutti_status tutti_checkpoint_save(tutti_checkpoint* checkpoint, const char* path) {
  return guarded_at_site([&](CallSite site) {
    const tutti_checkpoint& source = required(checkpoint, "checkpoint");
    source.contents.save(&required(path, "path"),
                         {.require_finite = source.options.require_finite != 0, .site = site});
  });
}

tutti_status tutti_checkpoint_load(tutti_checkpoint* checkpoint, const char* path, int* found) {
  return guarded_at_site([&](CallSite site) {
    if (found != nullptr) *found = 0;
    const tutti_checkpoint& target = required(checkpoint, "checkpoint");
    required(path, "path");
    const LoadOptions options{.allow_missing = target.options.allow_missing != 0,
                              .allow_extra = target.options.allow_extra != 0,
                              .site = site};
    if (found == nullptr) return target.contents.load(path, options);
    *found = target.contents.load_if_exists(path, options) ? 1 : 0;
  });
}

void tutti_checkpoint_free(tutti_checkpoint* checkpoint) { delete checkpoint; }
