#include "backends/bootstrap/bootstrap_server.h"

#include <memory>

#include "core/base/fail.h"
#include "core/base/ranks.h"
#include "core/base/wire.h"

namespace tutti::detail {
namespace {

constexpr std::size_t kLongestContribution = 1 << 16;
/// A client outwaits rank 0, which knows who is missing.
constexpr Seconds kClientsMargin(2);
constexpr Seconds kTimeForLatecomers(5);

Error left_early(int rank, const Link& link) {
  if (const std::optional<std::string> tampering = link.tampering())
    return {
        ErrorKind::Startup, fmt::format("the connection to rank {} {}", rank, *tampering), {rank}};
  return {ErrorKind::Startup,
          fmt::format("rank {} died, froze or gave up during start-up. See its own output.", rank),
          {rank}};
}

class BootstrapServer {
 public:
  BootstrapServer(int size, Seconds timeout) : clients_(size), timeout_(timeout) {}

  void accept_all(Acceptor& acceptor, const Expectation& expected) {
    const int size = expected.size;
    const auto hints = [&] {
      return expected.hints +
             (acceptor.refusals() == 0
                  ? ""
                  : " Callers with another TUTTI_TOKEN, job or attempt were refused.");
    };
    Deadline deadline(timeout_, [this] { check(); });
    Deadline for_a_sign = deadline.at_most(kSlowStart);
    deadline.warn_if_slow([&] {
      return fmt::format("rank 0 is still waiting for {} of {} to start, for up to {:g} s.{}",
                         name_ranks(missing()), size, timeout_.count(), hints());
    });
    for (int present = 1; present < size; ++present) {
      const bool may_be_alone = expected.is_doubtful && present == 1;
      std::optional<Acceptor::Accepted> client =
          accept_agreeing(acceptor, may_be_alone ? for_a_sign : deadline);
      if (!client) fail_all(absence(may_be_alone, hints()));
      const auto [rank, claimed_size] = client->claim;
      if (claimed_size == size && rank > 0 && rank < size && !clients_[rank]) {
        clients_[rank] = std::move(client->link);
        continue;
      }
      clients_.push_back(std::move(client->link));  // So that it hears why.
      fail_all({ErrorKind::Startup,
                claimed_size == size
                    ? fmt::format("two processes claim to be rank {}. Give each its own RANK, and "
                                  "each job its own MASTER_PORT or TUTTI_TOKEN.",
                                  rank)
                    : fmt::format("rank {} expects {} ranks, and rank 0 expects {}. Give all the "
                                  "same WORLD_SIZE.",
                                  rank, claimed_size, size),
                {rank}});
    }
  }

  std::vector<std::string> all_gather(const std::string& mine) {
    Deadline deadline(timeout_, [this] { check(); });
    std::vector<std::string> all = {mine};
    for (int rank = 1; rank < std::ssize(clients_); ++rank) {
      std::optional<std::string> theirs =
          receive_text(clients_[rank], kLongestContribution, deadline);
      if (!theirs) fail_all(left_early(rank, clients_[rank]));
      all.push_back(std::move(*theirs));
    }
    tell_all(pack(true, all), timeout_);
    return all;
  }

  void check() {
    for (int rank = 1; rank < std::ssize(clients_); ++rank) {
      if (clients_[rank] && clients_[rank].has_hung_up())
        fail_all(left_early(rank, clients_[rank]));
    }
  }

 private:
  std::vector<int> missing() const {
    std::vector<int> ranks;
    for (int rank = 1; rank < std::ssize(clients_); ++rank) {
      if (!clients_[rank]) ranks.push_back(rank);
    }
    return ranks;
  }

  Error absence(bool may_be_alone, const std::string& hints) const {
    const std::string what =
        fmt::format("{} of {} did not start", name_ranks(missing()), clients_.size());
    return {ErrorKind::Startup,
            may_be_alone ? fmt::format("{}.{}", what, hints)
                         : fmt::format("{} within {:g} s. Check that all ranks run and can reach "
                                       "rank 0, or raise TUTTI_TIMEOUT.{}",
                                       what, timeout_.count(), hints),
            missing()};
  }

  /// A variable that did not reach a host is missing on all its ranks, and those that call a moment
  /// later would wait for a rank 0 that has gone. So it stays a little to tell them too.
  std::optional<Acceptor::Accepted> accept_agreeing(Acceptor& acceptor, Deadline& deadline) {
    try {
      return acceptor.accept(deadline);
    } catch (const Error& error) {
      if (error.kind() != ErrorKind::Mismatch) throw;
      tell_all(pack(false, error), Seconds(1));
      Deadline briefly(kTimeForLatecomers);
      for (auto left = std::ssize(missing()) - 1; left > 0; --left) {
        try {
          std::optional<Acceptor::Accepted> late = acceptor.accept(briefly);
          if (!late) break;
          send_all(clients_.emplace_back(std::move(late->link)), pack(pack(false, error)), briefly);
        } catch (const Error&) {
          continue;  // It disagrees too, and the handshake has told it.
        }
      }
      throw;
    }
  }

  /// A client that cannot be told is found out by the next step.
  void tell_all(const std::string& message, Seconds limit) {
    Deadline deadline(limit);
    for (const Link& client : clients_) {
      if (client) send_all(client, pack(message), deadline);
    }
  }

  [[noreturn]] void fail_all(const Error& error) {
    tell_all(pack(false, error), Seconds(1));
    throw Error(error);
  }

  std::vector<Link> clients_;
  Seconds timeout_;
};

class BootstrapClient {
 public:
  BootstrapClient(Link link, int size, Seconds timeout)
      : link_(std::move(link)), size_(size), timeout_(timeout) {}

  std::vector<std::string> all_gather(const std::string& mine) {
    Deadline deadline(timeout_);
    send_all(link_, pack(mine), deadline);  // If it fails, the reply says why.
    return read_reply();
  }

  void check() {
    if (link_.has_hung_up()) read_reply();
  }

 private:
  std::vector<std::string> read_reply() {
    Deadline deadline(timeout_ + kClientsMargin);
    const std::optional<std::string> reply =
        receive_text(link_, (size_ + 1) * kLongestContribution, deadline);
    if (!reply) throw left_early(0, link_);
    WireReader reader(*reply);
    if (!reader.next<bool>()) throw reader.next_error();
    return reader.next<std::vector<std::string>>();
  }

  Link link_;
  int size_;
  Seconds timeout_;
};

template <class Side>
Bootstrap bootstrap_from(const std::shared_ptr<Side>& side) {
  return {[side](const std::string& mine) { return side->all_gather(mine); },
          [side] { side->check(); }};
}

}  // namespace

Bootstrap serve_bootstrap(Acceptor acceptor, const Expectation& expected) {
  const auto server = std::make_shared<BootstrapServer>(expected.size, expected.timeout);
  server->accept_all(acceptor, expected);
  return bootstrap_from(server);
}

Bootstrap join_bootstrap(Link link, int size, Seconds timeout) {
  const Address own = Address::local_end(link.socket().get());
  const Address master = Address::remote_end(link.socket().get());
  Bootstrap bootstrap =
      bootstrap_from(std::make_shared<BootstrapClient>(std::move(link), size, timeout));
  if (!own.is_local() && !master.is_local()) {
    bootstrap.own_address = own.host();
    bootstrap.master_address = master.host();
  }
  return bootstrap;
}

}  // namespace tutti::detail
