// The data is dealt out in slices, each to one rank, its *owner*. On every other host one rank is
// the slice's *carrier*, which alone moves it across the network. Where hosts have equally many
// ranks, the carrier has the owner's local rank, so all ranks share the work.
//
// A slice moves in parts, and part i goes through four phases:
//
//   round i      local in    each carrier, and the owner, combines its host's inputs
//   round i + 1  to owner    the carriers send their partial results, and the owner finishes them
//   round i + 2  from owner  the owner sends the result to the carriers
//   round i + 3  local out   each carrier, and the owner, copies it to its host's ranks
//
// A round runs all four at once, for four different parts, so the network works while the host
// does. An all-reduce needs all phases, a reduce-scatter the first two, and an all-gather the last
// two. A reduce sends results straight to the root. In a broadcast only the root's host has the
// first two phases, in which it copies instead of combining, and only the others have the last two.
//
// The caller's output may be its input, since each part is read before its result is written.
#include "backends/hierarchical/pipeline.h"

#include <algorithm>
#include <optional>

#include "backends/hierarchical/summation.h"
#include "core/transport/message_batch.h"

namespace tutti::detail {
namespace {

constexpr std::size_t kPipelineScratchBytes = std::size_t{8} << 20;
/// Below this, a further message costs more than a further carrier saves.
constexpr std::size_t kSmallestSlice = 64 << 10;
/// With hundreds of hosts the scratch grows instead, or messages would shrink to a few packets.
constexpr std::size_t kShortestMessage = 32 << 10;

/// Each host gets an equal share of the data, however many ranks it has, so that all links carry as
/// much. A host that already has the data gets none.
std::vector<Extent> deal_to_hosts(const TwoLevels& levels, const Call& call) {
  const Hosts& hosts = levels.hosts;
  const std::size_t smallest = std::min(kSmallestSlice, levels.chunk_bytes);
  std::vector<Extent> slices(hosts.rank_count());
  const Slices shares(call.output.size_bytes(), hosts.count() - (call.fans_out() ? 1 : 0));
  for (int host = 0, dealt = 0; host < hosts.count(); ++host) {
    if (call.fans_out() && host == hosts.host_of(call.root)) continue;
    const Extent share = shares[dealt++];
    const auto owners =
        static_cast<int>(std::clamp<std::size_t>(share.size / smallest, 1, hosts.size_of(host)));
    for (int owner = 0; owner < owners; ++owner) {
      const Extent slice = Slices(share.size, owners)[owner];
      slices[hosts.ranks_on(host)[owner]] = {share.offset + slice.offset, slice.size};
    }
  }
  return slices;
}

/// The slice of each rank.
std::vector<Extent> slices_of(const TwoLevels& levels, const Call& call) {
  using enum CollectiveKind;
  const Hosts& hosts = levels.hosts;
  if (call.kind == ReduceScatter) return blocks_of(call.input, {}, hosts.rank_count());
  if (call.kind == AllGather || call.kind == AllGatherUneven) {
    return blocks_of(call.output, call.output_counts, hosts.rank_count());
  }
  return deal_to_hosts(levels, call);
}

/// One rank's part in one call.
class Pipeline {
 public:
  Pipeline(TwoLevels& levels, const Call& call);

  Task run();

 private:
  enum Phase { kLocalIn, kToOwner, kFromOwner, kLocalOut };

  int carrier(int owner, int host) const {
    return hosts_.ranks_on(host)[hosts_.local_rank(owner) % hosts_.size_of(host)];
  }
  /// Whether `host` is where a broadcast comes from.
  bool is_source(int host) const { return call_.fans_out() && host == hosts_.host_of(call_.root); }
  std::size_t longest_slice() const { return std::ranges::max(slices_, {}, &Extent::size).size; }
  /// The part of `owner`'s slice that is in `phase` now. It may be empty.
  Extent part(int owner, Phase phase) const {
    if (round_ < static_cast<std::size_t>(phase)) return {};
    return slices_[owner].part(round_ - phase, part_bytes_);
  }

  void lay_out_scratch();
  std::byte* outbox(std::size_t index, Phase phase) const;
  std::byte* result(Phase phase) const;
  const ShmTransport::Shares& shares_in(Phase phase);

  Task local_phases();
  void post_to_owners(MessageBatch& batch);
  void post_from_owners(MessageBatch& batch);
  void finish_own_part();

  TwoLevels& levels_;
  const Hosts& hosts_;
  const Call& call_;
  int rank_;
  int home_;
  std::vector<Extent> slices_;
  /// For each rank of this host, the owners whose slices it carries, itself among them.
  std::vector<std::vector<int>> carried_;
  const std::vector<int>& own_load_;
  ShmTransport::Shares shares_;
  std::size_t part_bytes_;
  std::size_t round_ = 0;

  // For reductions.
  std::optional<Summation> summation_;
  /// Where each host's message for this rank's own part arrives.
  std::vector<std::byte*> inboxes_;
  std::byte* outboxes_ = nullptr;
};

Pipeline::Pipeline(TwoLevels& levels, const Call& call)
    : levels_(levels),
      hosts_(levels.hosts),
      call_(call),
      rank_(levels.streams.rank()),
      home_(hosts_.host_of(rank_)),
      slices_(slices_of(levels, call)),
      carried_(hosts_.size_of(home_)),
      own_load_(carried_[hosts_.local_rank(rank_)]),
      shares_(carried_.size()),
      part_bytes_(levels.chunk_bytes) {
  for (int owner = 0; owner < hosts_.rank_count(); ++owner) {
    carried_[hosts_.local_rank(carrier(owner, home_))].push_back(owner);
  }
  if (call.reduces()) {
    summation_.emplace(hosts_, call, levels.reproducible);
    lay_out_scratch();
  }
}

/// The scratch holds a result, an inbox for each host, and two outboxes for each carried slice: one
/// is filled while the other is sent. The busiest rank of all sets the length of a part.
void Pipeline::lay_out_scratch() {
  std::size_t inbox_parts = 0;
  std::size_t most_outbox_parts = 0;
  std::size_t most_growth = 1;
  for (int host = 0; host < hosts_.count(); ++host) {
    // A host's first rank carries the most.
    std::size_t load = 0;
    for (int other = 0; other < hosts_.count(); ++other) {
      load += divide_up(hosts_.size_of(other), hosts_.size_of(host));
    }
    inbox_parts += summation_->growth(host);
    most_growth = std::max(most_growth, summation_->growth(host));
    most_outbox_parts = std::max(most_outbox_parts, 2 * load * summation_->growth(host));
  }
  const std::size_t parts = 1 + inbox_parts + most_outbox_parts;
  const std::size_t room = std::max(kPipelineScratchBytes / parts, kShortestMessage / most_growth);
  part_bytes_ = round_up(std::min({part_bytes_, longest_slice(), room}), kCacheLine);
  if (levels_.scratch.size() < parts * part_bytes_) levels_.scratch.resize(parts * part_bytes_);

  std::byte* next = levels_.scratch.data() + part_bytes_;
  for (int host = 0; host < hosts_.count(); ++host) {
    inboxes_.push_back(next);
    next += summation_->growth(host) * part_bytes_;
  }
  outboxes_ = next;
}

/// This host's message for the part of the `index`-th carried slice that is in `phase`.
std::byte* Pipeline::outbox(std::size_t index, Phase phase) const {
  return outboxes_ + (2 * index + (round_ - phase) % 2) * summation_->growth(home_) * part_bytes_;
}

/// Where the part of this rank's own slice that is in `phase` ends up.
std::byte* Pipeline::result(Phase phase) const {
  std::byte* kept = result_of(call_, rank_, part(rank_, phase));
  return kept != nullptr ? kept : levels_.scratch.data();
}

const ShmTransport::Shares& Pipeline::shares_in(Phase phase) {
  for (std::vector<Extent>& share : shares_) share.clear();
  for (std::size_t local = 0; local < carried_.size(); ++local) {
    std::vector<Extent>& share = shares_[is_source(home_) ? hosts_.local_rank(call_.root) : local];
    for (const int owner : carried_[local]) share.push_back(part(owner, phase));
  }
  return shares_;
}

Task Pipeline::run() {
  const bool spreads = !call_.reduces() || call_.kind == CollectiveKind::AllReduce;
  const bool gathers = !call_.reduces() && !call_.fans_out();
  if (gathers)
    copy_bytes(slices_[rank_].of(call_.output_bytes()).data(), call_.input_bytes().data(),
               slices_[rank_].size);
  const ConstView buffer = spreads ? ConstView(call_.output) : call_.input;
  co_await levels_.local.begin_phases(buffer);

  const std::size_t rounds = divide_up(longest_slice(), part_bytes_) + kLocalOut;
  MessageBatch batch(levels_.streams);
  for (; round_ < rounds; ++round_) {
    post_to_owners(batch);
    post_from_owners(batch);
    Task local = local_phases();
    co_await until([&] {
      const bool has_crossed = batch.advance();
      return local.poll() && has_crossed;
    });
    if (call_.reduces()) finish_own_part();
  }
  co_await levels_.local.end_phases();
}

Task Pipeline::local_phases() {
  if (call_.reduces()) {
    const ShmTransport::Combine combine = [this](std::size_t index, Extent piece, auto inputs) {
      const std::size_t bytes = part(own_load_[index], kLocalIn).size;
      summation_->start(home_, inputs, piece, bytes, outbox(index, kLocalIn));
    };
    co_await levels_.local.combine_shares(call_.input_bytes(), shares_in(kLocalIn), combine);
    if (call_.kind != CollectiveKind::AllReduce) co_return;
  }
  const Phase phase = is_source(home_) ? kLocalIn : kLocalOut;
  co_await levels_.local.spread_shares(call_.output_bytes(), shares_in(phase));
}

void Pipeline::post_to_owners(MessageBatch& batch) {
  const Extent own = part(rank_, kToOwner);
  if (is_source(home_)) {
    for (const int owner : own_load_) {
      batch.send(owner, part(owner, kToOwner).of(call_.output_bytes()));
    }
  } else if (call_.fans_out()) {
    batch.receive(carrier(rank_, hosts_.host_of(call_.root)), own.of(call_.output_bytes()));
  } else if (call_.reduces()) {
    for (std::size_t index = 0; index < own_load_.size(); ++index) {
      const std::size_t bytes = part(own_load_[index], kToOwner).size * summation_->growth(home_);
      batch.send(own_load_[index], {outbox(index, kToOwner), bytes});
    }
    for (int host = 0; host < hosts_.count(); ++host) {
      batch.receive(carrier(rank_, host), {inboxes_[host], own.size * summation_->growth(host)});
    }
  }
}

void Pipeline::finish_own_part() {
  std::vector<const std::byte*> messages(inboxes_.begin(), inboxes_.end());
  messages[home_] = outbox(std::ranges::find(own_load_, rank_) - own_load_.begin(), kToOwner);
  const std::size_t bytes = part(rank_, kToOwner).size;
  if (bytes > 0) summation_->finish(messages, bytes, result(kToOwner));
}

void Pipeline::post_from_owners(MessageBatch& batch) {
  if (call_.kind == CollectiveKind::ReduceScatter || is_source(home_)) return;
  const std::span<const std::byte> own(result(kFromOwner), part(rank_, kFromOwner).size);
  const auto receive_from = [&](int owner) {
    batch.receive(owner, part(owner, kFromOwner).of(call_.output_bytes()));
  };
  if (call_.kind != CollectiveKind::Reduce) {
    for (int host = 0; host < hosts_.count(); ++host) {
      if (!is_source(host)) batch.send(carrier(rank_, host), own);
    }
    std::ranges::for_each(own_load_, receive_from);
  } else if (rank_ == call_.root) {
    for (int owner = 0; owner < hosts_.rank_count(); ++owner) receive_from(owner);
  } else {
    batch.send(call_.root, own);
  }
}

}  // namespace

bool suits_pipeline(const Call& call) {
  using enum CollectiveKind;
  return call.reduces() || call.kind == Broadcast || call.kind == AllGather ||
         call.kind == AllGatherUneven;
}

Task run_pipeline(TwoLevels& levels, const Call& call) {
  Pipeline pipeline(levels, call);
  co_await pipeline.run();
}

}  // namespace tutti::detail
