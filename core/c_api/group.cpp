// Making and ending groups, and their memory.

#include <algorithm>

#include <climits>

#include "core/c_api/boundary.h"
#include "core/c_api/start_up_callback.h"

using namespace tutti;
using namespace tutti::detail::c_api;

struct tutti_buffer {
  Buffer<std::byte> bytes;
};

namespace {

InitOptions to_init_options(const tutti_init_options& given) {
  const auto text = [](const char* value) { return value != nullptr ? value : ""; };
  InitOptions options{.backend = text(given.backend),
                      .master_address = text(given.master_address),
                      .token = text(given.token),
                      .network_interface = text(given.network_interface),
                      .ports = text(given.ports)};
  if (given.timeout_seconds != 0) options.timeout = Seconds(given.timeout_seconds);
  if (given.heartbeat_timeout_seconds != 0) {
    options.heartbeat_timeout = Seconds(given.heartbeat_timeout_seconds);
  }
  if (given.reproducible != 0) options.reproducible = true;
  if (given.encrypt != 0) options.encrypt = given.encrypt > 0;
  if (given.size != 0 || given.rank != 0) options.rank = given.rank;
  if (given.size != 0) options.size = given.size;
  if (given.master_port != 0) options.master_port = given.master_port;
  if (given.min_ranks != 0) {
    options.min_ranks = static_cast<int>(std::clamp<std::int64_t>(given.min_ranks, -1, INT_MAX));
  }
  if (given.all_gather != nullptr) options.all_gather = to_all_gather(given);
  return options;
}

tutti_communicator* wrap(const Communicator& group) {
  return new tutti_communicator{group, group.backend()};
}

}  // namespace

tutti_status tutti_init(const tutti_init_options* options, tutti_communicator** world) {
  return guarded([&] {
    required(world, "world") = nullptr;
    *world = wrap(init(to_init_options(read_options(options))));
  });
}

tutti_status tutti_split(tutti_communicator* group, int color, int key, tutti_communicator** part) {
  return guarded_at_site([&](CallSite site) {
    required(part, "part") = nullptr;
    *part = wrap(required(group, "group").group.split(color, key, {.site = site}));
  });
}

tutti_status tutti_regroup(tutti_communicator* world, tutti_communicator** next) {
  return guarded_at_site([&](CallSite site) {
    required(next, "next") = nullptr;
    *next = wrap(required(world, "world").group.regroup({.site = site}));
  });
}

int tutti_has_newcomers(const tutti_communicator* world) {
  return world != nullptr && world->group.has_newcomers() ? 1 : 0;
}

tutti_status tutti_abort(tutti_communicator* group, const char* reason) {
  return guarded([&] { required(group, "group").group.abort(&required(reason, "reason")); });
}

tutti_status tutti_close(tutti_communicator* group) {
  return guarded_at_site(
      [&](CallSite site) { required(group, "group").group.close({.site = site}); });
}

void tutti_communicator_free(tutti_communicator* group) { delete group; }

int tutti_rank(const tutti_communicator* group) { return group ? group->group.rank() : -1; }

int tutti_size(const tutti_communicator* group) { return group ? group->group.size() : -1; }

int tutti_local_rank(const tutti_communicator* group) {
  return group ? group->group.local_rank() : -1;
}

int tutti_local_size(const tutti_communicator* group) {
  return group ? group->group.local_size() : -1;
}

int tutti_gpu(const tutti_communicator* group) {
  Device device;
  guarded([&] { device = required(group, "group").group.device(); });
  return device.is_cpu() ? -1 : device.index;
}

const char* tutti_backend(const tutti_communicator* group) {
  return group ? group->backend.c_str() : nullptr;
}

tutti_status tutti_allocate(tutti_communicator* group, size_t count, tutti_dtype dtype,
                            const tutti_call_options* options, tutti_buffer** buffer) {
  return guarded_at_site([&](CallSite site) {
    required(buffer, "buffer") = nullptr;
    const Communicator& ranks = required(group, "group").group;
    const tutti_call_options given = read_options(options);
    if (given.work != nullptr) detail::refuse("tutti_allocate always blocks: leave `work` NULL.");
    const std::size_t bytes = checked_product(count, size_of(to_dtype(dtype)));
    *buffer = new tutti_buffer{ranks.allocate<std::byte>(bytes, to_device(ranks, given.on_gpu),
                                                         to_call_options(given, site))};
  });
}

void* tutti_buffer_data(tutti_buffer* buffer) { return buffer ? buffer->bytes.data() : nullptr; }

void tutti_buffer_free(tutti_buffer* buffer) { delete buffer; }
