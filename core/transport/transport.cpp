#include "core/transport/transport.h"

#include <sys/mman.h>

#include <algorithm>
#include <numeric>
#include <thread>

#include "core/base/fail.h"
#include "core/base/ranks.h"
#include "core/transport/mismatch.h"
#include "core/transport/slices.h"

namespace tutti {

void Backend::wait(std::chrono::nanoseconds limit) { std::this_thread::sleep_for(limit); }
std::unique_ptr<Operation> Backend::start(const Collective& /*collective*/) { return nullptr; }
void Backend::abort() noexcept {}

namespace detail {
namespace {

/// The backend of a rank that has no peers.
struct NoPeers : Backend {
  std::string name() const override { return "none"; }
  std::size_t send(int, Lane, std::span<const std::byte>) override { return 0; }
  std::size_t receive(int, Lane, std::span<std::byte>) override { return 0; }
};

/// The size of the input on a rank that has one.
std::size_t input_size(const Call& call, int ranks) {
  using enum CollectiveKind;
  if (call.kind == Barrier) return 0;
  return call.kind == Scatter ? call.output.size_bytes() * ranks : call.input.size_bytes();
}

CallHeader header_of(const Call& call, std::span<const std::byte> payload) {
  return {Signature(call), static_cast<std::uint32_t>(payload.size()), call.is_blocking, call.news};
}

}  // namespace

std::shared_ptr<void> allocate_private(std::size_t bytes) {
  if (bytes == 0) return nullptr;
  void* memory = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (memory == MAP_FAILED) {
    fail_errno(fmt::format("allocate {} bytes", bytes), ErrorKind::Unavailable);
  }
  madvise(memory, bytes, MADV_HUGEPAGE);
  return {memory, [bytes](void* start) { munmap(start, bytes); }};
}

Transport::Transport(const RankMap& rank_map, std::unique_ptr<Backend> backend,
                     const TransportTuning& tuning)
    : Transport(rank_map, Hosts(all_ranks(rank_map.size())), std::move(backend), tuning) {}

Transport::Transport(RankMap rank_map, const Hosts& hosts, std::unique_ptr<Backend> backend,
                     const TransportTuning& tuning)
    : headers_(rank_map.size()),
      rank_map_(std::move(rank_map)),
      tuning_(tuning),
      backend_(backend ? std::move(backend) : std::make_unique<NoPeers>()),
      collective_lane_(*backend_, Lane::Collective, rank_map_.rank, all_ranks(rank_map_.size())),
      message_lane_(*backend_, Lane::PointToPoint, rank_map_.rank, all_ranks(rank_map_.size())),
      header_exchange_(collective_lane_, rank_map_, hosts, tuning.radix,
                       payload_limit(tuning, rank_map_.size())),
      algorithms_(collective_lane_, tuning.chunk_bytes),
      inputs_(rank_map_.size()) {
  if (rank_map_.size() <= tuning.largest_small_group) return;
  vote_.emplace(collective_lane_, hosts);
  tree_.emplace(collective_lane_, tuning.chunk_bytes);
}

Transport::~Transport() = default;

std::shared_ptr<void> Transport::allocate(std::size_t bytes) { return allocate_private(bytes); }
void Transport::wait(std::chrono::nanoseconds limit) { backend_->wait(limit); }
void Transport::abort() noexcept { backend_->abort(); }
std::span<const std::byte> Transport::announce(const Call& /*call*/) { return {}; }

std::size_t Transport::payload_limit(const TransportTuning& tuning, int size) {
  const std::size_t counts = 2 * sizeof(std::size_t) * size;
  return round_up(std::max({tuning.small_bytes / size, counts, kLongestDescription}), kCacheLine);
}

Task Transport::perform(const Call& call) {
  if (call.purpose == Purpose::Send) return mailbox_.send(call);
  if (call.purpose == Purpose::Receive) return mailbox_.receive(call);
  if (vote_) return perform_after_vote(call);
  return rank_map_.size() == 1 ? perform_alone(call) : perform_collective(call);
}

Task Transport::perform_alone(const Call& call) {
  if (call.heard != nullptr) *call.heard = call.news;
  if (call.strings != nullptr) {
    *call.strings = {std::string(static_cast<const char*>(call.input.data()), call.input.count())};
  } else if (!call.agrees_only) {
    copy_bytes(call.output_bytes().data(), call.input_bytes().data(), call.output.size_bytes());
  }
  co_return;
}

bool Transport::rides_with_header(const Call& call) const {
  const int size = rank_map_.size();
  return !call.is_uneven() && !call.agrees_only &&
         input_size(call, size) * size <= tuning_.small_bytes;
}

Task Transport::perform_after_vote(const Call& call) {
  co_await vote_->run(call);
  if (call.heard != nullptr) *call.heard = vote_->verdict().news;
  const bool is_unanimous = vote_->verdict().is_unanimous();
  if (is_unanimous && (call.kind == CollectiveKind::Barrier || call.agrees_only)) co_return;

  const std::size_t bytes = std::max(call.input.size_bytes(), call.output.size_bytes());
  if (is_unanimous && TreeAlgorithms::can_run(call) && bytes <= tuning_.small_bytes / kTreeRadix) {
    co_await tree_->run(call);
  } else if (!is_unanimous || call.strings != nullptr || rides_with_header(call)) {
    co_await perform_collective(call);
  } else {
    co_await transfer(call);
  }
}

std::span<const std::byte> Transport::small_payload(const Call& call) const {
  if (call.fans_out() && rank_map_.rank != call.root) return {};
  return call.input_bytes();
}

void Transport::gather_news(const Call& call) const {
  if (call.heard == nullptr) return;
  for (const CallHeader* theirs : headers_) *call.heard |= theirs->news;
}

void Transport::collect_payloads(const Call& call) {
  for (int rank = 0; rank < rank_map_.size(); ++rank)
    inputs_[rank] = headers_[rank]->payload().data();
  inputs_[rank_map_.rank] = call.input_bytes().data();
  collect(call, rank_map_.rank, inputs_);
}

bool Transport::open(const Call& call) {
  if (call.is_message() || !rides_with_header(call)) return false;
  const std::span<const std::byte> payload = small_payload(call);
  is_open_ = post_input(header_of(call, payload), payload);
  return is_open_;
}

bool Transport::try_to_finish(const Call& call) {
  if (!have_all_headers() || !do_headers_agree(call, headers_, rank_map_)) return false;
  is_open_ = false;
  gather_news(call);
  collect_payloads(call);
  return true;
}

Task Transport::perform_collective(const Call& call) {
  const bool is_small = rides_with_header(call);
  std::vector<std::size_t> counts;
  std::span<const std::byte> payload;
  if (call.is_uneven()) {
    counts = counts_to_compare(call);
    payload = std::as_bytes(std::span(counts));
  } else if (is_small) {
    payload = small_payload(call);
  } else if (!call.agrees_only) {
    payload = announce(call);
  }
  if (std::exchange(is_open_, false)) {
    co_await until([this] { return have_all_headers(); });
  } else {
    const CallHeader header = header_of(call, payload);
    co_await exchange(header, payload, is_small);
  }
  gather_news(call);

  if (!do_headers_agree(call, headers_, rank_map_)) {
    co_await report_mismatch(call);
  } else if (is_small) {
    collect_payloads(call);
  } else if (call.strings != nullptr) {
    co_await gather_strings(call);
  } else if (!call.agrees_only) {
    co_await transfer(call);
  }
}

Task Transport::exchange(CallHeader header, std::span<const std::byte> payload, bool /*is_input*/) {
  return header_exchange_.run(header, payload, headers_);
}

Task Transport::transfer(const Call& call) {
  // It outlives the operation, which may keep a reference.
  Collective offer = call;
  const auto is_blocking = [](const CallHeader* header) { return header->is_blocking != 0; };
  offer.may_block =
      vote_ ? vote_->verdict().is_blocking != 0 : std::ranges::all_of(headers_, is_blocking);
  if (const std::unique_ptr<Operation> native = backend_->start(offer)) {
    co_await until([&] {
      const bool is_done = native->test();
      native_moves_ = native->progress();
      return is_done;
    });
  } else if (tree_ && TreeAlgorithms::can_run(call)) {
    co_await tree_->run(call);
  } else {
    co_await algorithms_.run(call);
  }
}

/// The headers hold the strings' lengths.
Task Transport::gather_strings(const Call& call) {
  std::vector<std::size_t> lengths;
  lengths.reserve(headers_.size());
  for (const CallHeader* header : headers_) lengths.push_back(count_in(*header, 0));
  std::string joined(std::accumulate(lengths.begin(), lengths.end(), std::size_t{0}), '\0');
  Call gather = call;
  gather.output = joined;
  gather.output_counts = lengths;
  co_await transfer(gather);

  call.strings->clear();
  for (const Extent block : blocks_of(gather.output, lengths, rank_map_.size())) {
    call.strings->push_back(joined.substr(block.offset, block.size));
  }
}

/// All ranks get here together, and swap descriptions of their calls for the message.
Task Transport::report_mismatch(const Call& call) {
  const Disagreement disagreement = compare_headers(call, headers_, rank_map_);
  const std::string mine = account_for(call);
  const CallHeader header{{}, static_cast<std::uint32_t>(mine.size())};
  const std::span<const std::byte> payload = std::as_bytes(std::span(mine));
  co_await exchange(header, payload, false);
  std::vector<std::string> calls;
  calls.reserve(headers_.size());
  for (const CallHeader* theirs : headers_) calls.emplace_back(theirs->text());
  throw mismatch_error(call.sequence, rank_map_, calls, disagreement);
}

}  // namespace detail
}  // namespace tutti
