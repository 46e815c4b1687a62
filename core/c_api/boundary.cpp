#include "core/c_api/boundary.h"

#include <new>
#include <utility>
#include <vector>

namespace tutti::detail::c_api {
namespace {

static_assert(TUTTI_BOOL == static_cast<int>(DType::Bool));
static_assert(TUTTI_XOR == static_cast<int>(Op::Xor));
static_assert(TUTTI_ERROR_SYSTEM == static_cast<int>(ErrorKind::System) + 1);

constexpr CallSite kNoSite(nullptr, 0);

thread_local CallSite next_site = kNoSite;
thread_local std::string last_text;
thread_local std::vector<int> last_ranks;

tutti_status remember(tutti_status status, const char* text, const std::vector<int>& ranks = {}) {
  try {
    last_text = text;
    last_ranks = ranks;
  } catch (const std::bad_alloc&) {
    last_text.clear();
    last_ranks.clear();
  }
  return status;
}

}  // namespace

tutti_status status_of(const Error& error) {
  return static_cast<tutti_status>(static_cast<int>(error.kind()) + 1);
}

tutti_status status_of_current_exception() noexcept {
  try {
    throw;
  } catch (const Error& error) {
    return remember(status_of(error), error.what(), error.ranks());
  } catch (const std::bad_alloc&) {
    return remember(TUTTI_ERROR_UNAVAILABLE, "tutti: out of memory");
  } catch (const std::exception& error) {
    return remember(TUTTI_ERROR_SYSTEM, error.what());
  } catch (...) {
    return remember(TUTTI_ERROR_SYSTEM, "tutti: an exception of unknown type");
  }
}

CallSite take_site() noexcept { return std::exchange(next_site, kNoSite); }

std::size_t checked_product(std::size_t count, std::size_t factor) {
  std::size_t product = 0;
  if (__builtin_mul_overflow(count, factor, &product)) refuse("a count of {} is too large.", count);
  return product;
}

DType to_dtype(tutti_dtype dtype) {
  if (dtype < 0 || dtype > TUTTI_BOOL) refuse("{} is no element type, like TUTTI_FLOAT32.", dtype);
  return static_cast<DType>(dtype);
}

Op to_op(tutti_op op) {
  if (op < 0 || op > TUTTI_XOR) refuse("{} is no operation, like TUTTI_SUM.", op);
  return static_cast<Op>(op);
}

Device to_device(const Communicator& group, int on_gpu) {
  if (on_gpu == 0) return Device::cpu();
  if (group.device().is_cpu()) {
    fail(ErrorKind::Unavailable, "on_gpu is set, but this rank has no GPU. Check tutti_gpu first.");
  }
  return group.device();
}

CallOptions to_call_options(const tutti_call_options& options, CallSite site) {
  CallOptions result{.stream = options.stream,
                     .tag = options.tag,
                     .site = options.file != nullptr ? CallSite(options.file, options.line) : site,
                     .select_by_tag = options.select_by_tag != 0,
                     .background = options.background != 0,
                     .lossy = options.lossy != 0};
  if (options.timeout_seconds != 0) result.timeout = Seconds(options.timeout_seconds);
  return result;
}

}  // namespace tutti::detail::c_api

const char* tutti_version() { return TUTTI_VERSION; }

tutti_communicator* tutti_call_site(tutti_communicator* group, const char* file, int line) {
  tutti::detail::c_api::next_site = {file, line};
  return group;
}

const char* tutti_last_error() { return tutti::detail::c_api::last_text.c_str(); }

const int* tutti_last_error_ranks(size_t* count) {
  const std::vector<int>& ranks = tutti::detail::c_api::last_ranks;
  if (count != nullptr) *count = ranks.size();
  return ranks.data();
}
