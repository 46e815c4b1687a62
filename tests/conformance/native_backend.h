#pragma once

#include <memory>

#include <tutti/backend.h>

namespace tutti::test {

/// Stands for a vendor's library: it takes every kind of collective that `Backend::start` is
/// offered, reductions only as sums of int32. It knows only the public headers.
std::unique_ptr<Backend> make_native_backend(const BackendContext& context);

/// How many of them this process has run.
int native_operations(CollectiveKind kind, bool blocking);

}  // namespace tutti::test
