#include "backends/shm/shm_transport.h"

#include <algorithm>

#include "core/base/fail.h"
#include "core/base/log.h"
#include "core/base/prefetch.h"

namespace tutti::detail {
namespace {

/// Both of a rank's slots, and the data that passes through them, fit the second-level cache.
constexpr std::size_t kSlotBytes = 256 << 10;

/// A payload's first lines are asked for as soon as its header is in. The processor finds the rest.
constexpr std::size_t kPrefetchedPayload = 1024;

/// How much data, of all ranks together, rides with the headers. That saves a step, but each rank
/// must read all of it. For a pair that is no more than any other way moves, and where ranks share
/// cores a step costs a switch to each of them.
std::size_t small_bytes(int size, bool is_crowded) {
  if (size == 2) return 128 << 10;
  return is_crowded ? 64 << 10 : 16 << 10;
}

}  // namespace

std::unique_ptr<ShmTransport> ShmTransport::create(const SetUp& set_up, std::size_t chunk_limit,
                                                   bool is_crowded) {
  SegmentSource source(set_up);
  const int size = source.neighbours().size();
  // The work is all copying and adding, which a thread could only take away from computing.
  // Any number of ranks exchange their headers in one step, so there is never a vote.
  const TransportTuning tuning = TransportTuning{.small_bytes = small_bytes(size, is_crowded),
                                                 .driving = Driving::ByAnyCaller,
                                                 .largest_small_group = size}
                                     .limited_to(chunk_limit);
  const std::size_t part_bytes =
      std::min(chunk_limit, round_up(divide_up(kSlotBytes, size), kCacheLine));
  const std::size_t slot_bytes =
      round_up(std::max(part_bytes * size, payload_limit(tuning, size)), 2 * kCacheLine);
  const std::shared_ptr<Segment> segment =
      source.create(DoubleBuffer::bytes_per_rank(slot_bytes, size) + Rings::bytes_per_rank(size),
                    Rings::sparse_bytes_per_rank(size));
  return std::unique_ptr<ShmTransport>(
      new ShmTransport(std::move(source), segment, tuning, part_bytes, slot_bytes));
}

ShmTransport::ShmTransport(SegmentSource source, const std::shared_ptr<Segment>& segment,
                           const TransportTuning& tuning, std::size_t part_bytes,
                           std::size_t slot_bytes)
    : Transport(
          source.neighbours(),
          std::make_unique<Rings>(segment, source.neighbours().rank, source.neighbours().size()),
          tuning),
      source_(std::move(source)),
      slots_(*segment, Rings::bytes_per_rank(rank_map().size()), slot_bytes, rank_map().rank,
             rank_map().size(), static_cast<Rings&>(backend()).doorbell()),
      part_bytes_(part_bytes),
      own_header_(sizeof(CallHeader) + payload_limit(tuning, rank_map().size())),
      sources_(rank_map().size()) {}

std::shared_ptr<void> ShmTransport::allocate(std::size_t bytes) {
  if (bytes == 0) return nullptr;
  std::shared_ptr<void> memory = allocate_private(bytes);  // Refuses what the machine cannot hold.
  try {
    const std::shared_ptr<Segment> segment = source_.create(bytes);
    std::byte* own_part = segment->part(rank_map().rank);
    std::erase_if(allocations_, [](const Allocation& old) { return old.segment.expired(); });
    allocations_.push_back({++allocations_made_, {own_part, bytes}, segment});
    return {segment, own_part};
  } catch (const NoSharedMemory& error) {
    if (error.ranks() == std::vector{rank_map().members[rank_map().rank]}) {
      log(LogLevel::Warning, cause_of(error) + ". This buffer works, but calls on it copy.");
    }
    return memory;
  }
}

/// A frozen peer may wake up and finish its writes long after this rank has thrown.
void ShmTransport::abort() noexcept {
  for (const auto& [segment, bytes] : std::exchange(exposed_, {})) {
    if (!segment || segment->make_private(bytes)) continue;
    log(LogLevel::Error,
        "out of memory for a private copy of the failed call's buffer. Other ranks may still write "
        "to that buffer, so do not use it again.");
  }
}

Task ShmTransport::exchange(CallHeader header, std::span<const std::byte> payload, bool is_input) {
  post_header(header, payload, is_input);
  co_await until([this] { return have_all_headers(); });
}

void ShmTransport::post_header(const CallHeader& header, std::span<const std::byte> payload,
                               bool is_input) {
  const auto write = [&](void* place, std::size_t payload_bytes) {
    copy_bytes(static_cast<std::byte*>(place) + sizeof header, payload.data(), payload_bytes);
    return new (place) CallHeader(header);
  };
  write(&slots_.next().header, payload.size());
  slots_.post();
  headers_[rank_map().rank] = write(own_header_.data(), is_input ? 0 : payload.size());
}

bool ShmTransport::post_input(const CallHeader& header, std::span<const std::byte> input) {
  post_header(header, input, true);
  return true;
}

bool ShmTransport::have_all_headers() {
  if (!slots_.have_all_posted()) return false;
  for (int peer = 0; peer < rank_map().size(); ++peer) {
    if (peer == rank_map().rank) continue;
    headers_[peer] = &slots_.posted(peer).header;
    const std::span<const std::byte> payload = headers_[peer]->payload();
    prefetch(payload.data(), std::min(payload.size(), kPrefetchedPayload));
  }
  return true;
}

std::span<const std::byte> ShmTransport::announce(const Call& call) {
  expose(kInput, call.input);
  expose(kWeights, call.update != nullptr ? call.update->weights : View());
  // With this input, the call must take the chunked path. Its first round can share the step.
  if (call.reduces() && !exposed_[kInput].segment) fetch_and_post(call, 0);
  return std::as_bytes(std::span(places_)).first((call.update != nullptr ? 2 : 1) * sizeof(Place));
}

Task ShmTransport::transfer(const Call& call) {
  using enum CollectiveKind;
  if (!call.is_uneven() && find_peers(kInput)) return work_in_place(call);
  exposed_ = {};
  if (call.reduces()) return reduce_in_chunks(call, /*has_posted=*/!is_any_exposed());
  if (call.kind == Broadcast || call.kind == AllGather || call.kind == AllGatherUneven)
    return share_in_chunks(call);
  return Transport::transfer(call);  // Each byte has one reader, so the rings copy no more.
}

}  // namespace tutti::detail
