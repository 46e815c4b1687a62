#include "tests/conformance/native_backend.h"

#include <cstring>
#include <map>
#include <mutex>
#include <numeric>
#include <vector>

#include "socket_backend.h"

namespace tutti::test {
namespace {

using enum CollectiveKind;
using Bytes = std::vector<std::byte>;

std::mutex counts_mutex;
std::map<std::pair<CollectiveKind, bool>, int> counts;

bool reduces(CollectiveKind kind) {
  return kind == AllReduce || kind == Reduce || kind == ReduceScatter;
}

/// A rank's block of a buffer: by `counts`, or else one of `size` equal ones.
template <class Void>
BasicView<Void> block_of(BasicView<Void> whole, std::span<const std::size_t> counts, int rank,
                         int size) {
  if (counts.empty()) return whole.slice(rank * (whole.count() / size), whole.count() / size);
  return whole.slice(std::accumulate(counts.begin(), counts.begin() + rank, std::size_t{0}),
                     counts[rank]);
}

/// Each rank sends each peer a copy of what that needs, and then puts together what it has got.
class DirectExchange final : public Operation {
 public:
  DirectExchange(Backend& streams, const Collective& call, int rank, int size)
      : streams_(streams), call_(call), rank_(rank), size_(size), peers_(size) {
    for (int peer = 0; peer < size; ++peer) {
      if (flows(rank, peer)) {
        const ConstView part = input_for(peer);
        const auto* first = static_cast<const std::byte*>(part.data());
        peers_[peer].outgoing.assign(first, first + part.size_bytes());
      }
      if (flows(peer, rank)) peers_[peer].incoming.resize(output_from(peer).size_bytes());
    }
    peers_[rank].incoming = peers_[rank].outgoing;
  }

  bool test() override {
    while (!advance()) {
      if (!call_.may_block) return false;
      streams_.wait(std::chrono::milliseconds(1));
    }
    for (int peer = 0; peer < size_; ++peer) {
      const Bytes& part = peers_[peer].incoming;
      if (part.empty()) continue;
      if (reduces(call_.kind) && peer > 0) {
        add_to_output(part);
      } else {
        std::memcpy(output_from(peer).data(), part.data(), part.size());
      }
    }
    const std::lock_guard lock(counts_mutex);
    ++counts[{call_.kind, call_.may_block}];
    return true;
  }

  std::uint64_t progress() const override { return moved_; }

 private:
  struct Peer {
    Bytes outgoing;
    Bytes incoming;
    std::size_t sent = 0;
    std::size_t received = 0;
  };

  bool flows(int from, int to) const {
    if (call_.kind == Broadcast || call_.kind == Scatter) return from == call_.root;
    return (call_.kind != Reduce && call_.kind != Gather) || to == call_.root;
  }

  ConstView input_for(int peer) const {
    const bool is_dealt = call_.kind == Scatter || call_.kind == ReduceScatter ||
                          call_.kind == AllToAll || call_.kind == AllToAllUneven;
    return is_dealt ? block_of(call_.input, call_.input_counts, peer, size_) : call_.input;
  }

  View output_from(int peer) const {
    const bool is_whole = reduces(call_.kind) || call_.kind == Broadcast || call_.kind == Scatter;
    return is_whole ? call_.output : block_of(call_.output, call_.output_counts, peer, size_);
  }

  bool advance() {
    bool is_done = true;
    for (int rank = 0; rank < size_; ++rank) {
      if (rank == rank_) continue;
      auto& [outgoing, incoming, sent, received] = peers_[rank];
      const std::size_t before = sent + received;
      if (sent < outgoing.size()) {
        sent += streams_.send(rank, Lane::Collective, std::span(outgoing).subspan(sent));
      }
      if (received < incoming.size()) {
        received += streams_.receive(rank, Lane::Collective, std::span(incoming).subspan(received));
      }
      moved_ += sent + received - before;
      is_done &= sent == outgoing.size() && received == incoming.size();
    }
    return is_done;
  }

  /// Unsigned, so that it wraps.
  void add_to_output(const Bytes& part) const {
    auto* sums = static_cast<std::uint32_t*>(call_.output.data());
    const auto* terms = reinterpret_cast<const std::uint32_t*>(part.data());
    for (std::size_t i = 0; i < call_.output.count(); ++i) sums[i] += terms[i];
  }

  Backend& streams_;
  const Collective& call_;
  int rank_;
  int size_;
  std::vector<Peer> peers_;
  std::uint64_t moved_ = 0;
};

class NativeBackend final : public Backend {
 public:
  explicit NativeBackend(const BackendContext& context)
      : streams_(make_socket_backend(context)), rank_(context.rank), size_(context.size) {}

  std::string name() const override { return "native"; }
  std::size_t send(int peer, Lane lane, std::span<const std::byte> bytes) override {
    return streams_->send(peer, lane, bytes);
  }
  std::size_t receive(int peer, Lane lane, std::span<std::byte> bytes) override {
    return streams_->receive(peer, lane, bytes);
  }
  void wait(std::chrono::nanoseconds limit) override { streams_->wait(limit); }

  std::unique_ptr<Operation> start(const Collective& call) override {
    if (reduces(call.kind) && (call.op != Op::Sum || call.input.dtype() != DType::Int32)) {
      return nullptr;
    }
    return std::make_unique<DirectExchange>(*streams_, call, rank_, size_);
  }

 private:
  std::unique_ptr<Backend> streams_;
  int rank_;
  int size_;
};

}  // namespace

std::unique_ptr<Backend> make_native_backend(const BackendContext& context) {
  return std::make_unique<NativeBackend>(context);
}

int native_operations(CollectiveKind kind, bool blocking) {
  const std::lock_guard lock(counts_mutex);
  return counts[{kind, blocking}];
}

}  // namespace tutti::test
