#include "backends/bootstrap/rendezvous.h"

#include <unistd.h>

#include <algorithm>

#include "backends/bootstrap/bootstrap_server.h"
#include "backends/bootstrap/topology.h"
#include "backends/bootstrap/torch_store.h"
#include "backends/net/dialer.h"
#include "core/base/fail.h"
#include "core/base/log.h"
#include "core/base/wire.h"

namespace tutti::detail {
namespace {

constexpr std::string_view kStoreKey = "/tutti/rendezvous";
constexpr Seconds kTimeToReachStore(5);
constexpr Seconds kTimeBetweenLookUps(1);
/// For a job that names no master port. They lie below those that Linux and Kubernetes hand out.
constexpr PortRange kDerivedPorts{20000, 28999};
/// Rank 0 takes the first of these that is free, and the others try all.
constexpr int kDerivedChoices = 8;

/// A host's own name may resolve to 127.0.1.1 although other hosts reach it by that name, so only
/// what is spelled as loopback counts.
std::optional<Address> spelled_loopback(const std::string& host) {
  const std::optional<Address> address =
      Address::numeric(host == "localhost" ? "127.0.0.1" : host, 0);
  return address && address->is_local() ? address : std::nullopt;
}

/// Where rank 0 listens, for a channel that anyone may read or write. The salt is no secret.
std::string announce(const Descriptor& listener, const std::string& salt,
                     const std::vector<std::string>& hosts) {
  return pack(Address::local_end(listener.get()).port(), salt, hosts);
}

struct Announcement {
  explicit Announcement(const std::string& bytes) {
    std::vector<std::string> hosts;
    WireReader(bytes).unpack(port, salt, hosts);
    for (const std::string& host : hosts) {
      if (const auto address = Address::numeric(host, port)) addresses.push_back(*address);
    }
  }

  int port = 0;
  std::string salt;
  std::vector<Address> addresses;
};

class Rendezvous {
 public:
  Rendezvous(const Launch& launch, const Settings& settings)
      : launch_(launch),
        settings_(settings),
        loopback_(loopback_of_master(launch)),
        deadline_(settings.timeout),
        tried_(launch.master_address) {
    deadline_.warn_if_slow([this] {
      return fmt::format("rank {} is still waiting for rank 0 at {}, for up to {:g} s. {}",
                         launch_.rank, tried_, settings_.timeout.count(), advice());
    });
  }

  Bootstrap at_local_socket() {
    const std::string name = to_hex(derive_key(pack(geteuid(), launch_.launcher, launch_.job_id)));
    const Address address = Address::unix_socket("tutti-" + name);
    if (launch_.rank > 0) return keep_trying([&] { return join_only_master({address}); });
    Descriptor listener = listen_unless_taken(address);
    if (!listener) give_way(address, {address});
    return serve(std::move(listener), key());
  }

  Bootstrap at_master() {
    const int port = launch_.master_port;
    if (launch_.rank > 0) return keep_trying([&] { return join_only_master(master_at(port)); });
    const Address address = listen_host().with_port(port);
    Descriptor listener = listen_unless_taken(address);
    if (!listener) give_way(address, master_at(port));
    return serve(std::move(listener), key());
  }

  /// Other jobs may have some of these ports, so a refusal is no error here.
  Bootstrap at_derived_port() {
    const PortRange range = settings_.ports.is_any() ? kDerivedPorts : settings_.ports;
    const int choices = std::min(kDerivedChoices, range.size());
    int tries = 0;
    int port = 0;
    const auto next_port = [&] { return port = range.at(*launch_.port_seed + tries++ % choices); };
    Descriptor listener;
    while (launch_.rank == 0 && !listener) {
      if (tries == choices) {
        fail(ErrorKind::Startup,
             "rank 0 cannot listen on port {} or the next {}: they are taken. Set MASTER_PORT.",
             next_port(), choices - 1);
      }
      listener = listen_unless_taken(listen_host().with_port(next_port()));
    }
    Bootstrap bootstrap = listener
                              ? serve(std::move(listener), key())
                              : keep_trying([&] { return join(master_at(next_port()), key()); });
    bootstrap.master_port = port;
    return bootstrap;
  }

  /// The store keeps its keys across restarts, so it only says where rank 0 listens. An entry
  /// from an earlier attempt leads nowhere, and is read again.
  Bootstrap through_torch_store() {
    TorchStore store(connect_to_store(), settings_.timeout);
    if (launch_.rank == 0) {
      const Address host = listen_host();
      Descriptor listener = listen_in_range(host, settings_.ports, 0);
      const std::string salt = random_bytes(16);
      // The master's name may be that of a Service, which forwards only the store's port.
      store.set(kStoreKey,
                announce(listener, salt,
                         host.is_local() ? std::vector<std::string>() : fallback_addresses()));
      return serve(std::move(listener), key(salt));
    }
    return keep_trying([&]() -> std::optional<Bootstrap> {
      const std::string entry = store.get(kStoreKey);
      if (entry.empty()) return std::nullopt;
      const Announcement master(entry);
      std::vector<Address> addresses = master_at(master.port);
      addresses.insert(addresses.end(), master.addresses.begin(), master.addresses.end());
      return join(std::move(addresses), key(master.salt));
    });
  }

  Bootstrap announced_through(const AllGather& all_gather) {
    Descriptor listener;
    std::string announcement;
    if (launch_.rank == 0) {
      std::vector<std::string> hosts = interface_addresses(settings_.network_interface);
      const bool has_one_host = !settings_.network_interface.empty() && !hosts.empty();
      listener = listen_in_range(
          has_one_host ? Address::numeric(hosts.front(), 0).value() : Address::any(0),
          settings_.ports, 0);
      if (hosts.empty()) hosts.emplace_back("127.0.0.1");
      announcement = announce(listener, random_bytes(16), hosts);
    }
    const Announcement master(all_gather(announcement).at(0));
    if (listener) return serve(std::move(listener), key(master.salt));
    resolved_ = master.addresses;
    Bootstrap bootstrap = keep_trying([&] {
      std::optional<Bootstrap> joined = join(master.addresses, key(master.salt));
      if (joined || !was_refused_) return joined;
      throw Error(ErrorKind::Startup,
                  fmt::format("rank {} has another secret than rank 0. Give all ranks the same "
                              "TUTTI_TOKEN.",
                              launch_.rank),
                  {0, launch_.rank});
    });
    // The address that won here may be one that only this host can reach.
    return {std::move(bootstrap.all_gather), std::move(bootstrap.check)};
  }

 private:
  Key key(const std::string& salt = {}) const {
    return {derive_key(pack(settings_.token, launch_.job_id, salt)), settings_.encrypt};
  }

  Address listen_host() const { return listen_host_of_master(launch_, settings_); }

  /// In a cluster, a name may begin to resolve, or change its address, when its host comes up.
  const std::vector<Address>& resolve_master() {
    if (looked_up_at_ && Clock::now() - *looked_up_at_ < kTimeBetweenLookUps) return resolved_;
    deadline_.spend_on([this] {
      std::vector<Address> found = Address::resolve(launch_.master_address, 0);
      if (!found.empty()) resolved_ = std::move(found);
    });
    looked_up_at_ = Clock::now();
    return resolved_;
  }

  std::vector<Address> master_at(int port) {
    std::vector<Address> addresses = loopback_ ? std::vector{*loopback_} : resolve_master();
    for (Address& address : addresses) address = address.with_port(port);
    return addresses;
  }

  Link connect_to_store() {
    Deadline deadline(settings_.timeout);
    const std::string complaint =
        fmt::format("cannot reach torchrun's store at {}:{}. Check MASTER_ADDR and MASTER_PORT.",
                    launch_.master_address, launch_.master_port);
    deadline.warn_if_slow([&]() -> const std::string& { return complaint; });
    for (; !deadline.has_expired(); deadline.pause()) {
      deadline.spend_on([this] { resolve_master(); });
      for (const Address& host : resolved_) {
        Deadline briefly = deadline.at_most(kTimeToReachStore);
        if (Link link = connect_to(host.with_port(launch_.master_port), briefly)) return link;
      }
    }
    throw Error(ErrorKind::Startup, complaint);
  }

  Bootstrap serve(Descriptor listener, const Key& key) const {
    const Address address = Address::local_end(listener.get());
    warn_if_open(address, settings_);
    return serve_bootstrap({std::move(listener), key},
                           {launch_.size, settings_.timeout, launch_.is_doubtful, hints(address)});
  }

  /// Why the others may never reach a rank 0 that listens at `address`.
  std::string hints(const Address& address) const {
    std::string text;
    if (launch_.launcher == "slurm") {
      text +=
          " If this program was not started by srun, but from the shell of `srun --pty` or a "
          "script that inherited a step's variables, no others will come: start it with "
          "`srun --overlap` or tutti-run, or set RANK=0 WORLD_SIZE=1 to run it alone.";
    }
    if (address.is_local() && !launch_.is_one_host) {
      text += fmt::format(
          " Rank 0 listens on loopback only, since its master address is {}. If ranks run on other "
          "hosts, give all of them the name of this one.",
          launch_.master_address);
    }
    if (!address.is_local())
      text += fmt::format(" Other hosts must be able to reach its port {}.", address.port());
    return text;
  }

  /// `address` is taken. If that is by another rank 0 of this job, at `rivals`, both are told.
  [[noreturn]] void give_way(const Address& address, std::vector<Address> rivals) {
    deadline_ = deadline_.at_most(Seconds(1));
    if (auto rival = join(std::move(rivals), key())) rival->all_gather({});  // Throws its verdict.
    fail(ErrorKind::Startup,
         "rank 0 cannot listen on {}: the port is taken. Choose another MASTER_PORT.",
         address.text());
  }

  Bootstrap keep_trying(const std::function<std::optional<Bootstrap>()>& attempt) {
    for (; !deadline_.has_expired(); deadline_.pause(launch_.size)) {
      if (std::optional<Bootstrap> joined = attempt()) return std::move(*joined);
    }
    throw Error(ErrorKind::Startup,
                fmt::format("rank 0 did not answer at {} within {:g} s. {}", tried_,
                            settings_.timeout.count(), advice()),
                {0});
  }

  std::optional<Bootstrap> join(std::vector<Address> addresses, const Key& key) {
    if (addresses.empty()) return std::nullopt;
    tried_ = list_addresses(addresses);
    Dialer::Result result =
        dialer_.call(std::move(addresses), key, {launch_.rank, launch_.size}, deadline_);
    if (result.link) return join_bootstrap(std::move(result.link), launch_.size, settings_.timeout);
    was_refused_ |= result.refused > 0;
    has_met_stranger_ |= result.not_tutti > 0;
    return std::nullopt;
  }

  /// For where nobody but this job's rank 0 should be listening.
  std::optional<Bootstrap> join_only_master(std::vector<Address> addresses) {
    std::optional<Bootstrap> joined = join(std::move(addresses), key());
    if (!was_refused_ && !has_met_stranger_) return joined;
    fail(ErrorKind::Startup, "{} belongs to {}. Give this job a MASTER_PORT of its own{}.{}",
         tried_,
         was_refused_ ? "another job or attempt, or one with another secret" : "another program",
         was_refused_ ? ", and all its ranks the same TUTTI_TOKEN" : "",
         settings_.encrypt ? " Or bytes of TLS's handshake were altered on their way." : "");
  }

  /// For a rank that has not found rank 0.
  std::string advice() const {
    if (launch_.meeting == Meeting::LocalSocket) {
      return "Check that it runs, as the same user and on the same network as this rank, and that "
             "no other process has joined in this rank's place.";
    }
    if (launch_.meeting == Meeting::Mpi || launch_.meeting == Meeting::Callback) {
      return "To encrypt, ranks meet at a port of rank 0's. Let the range in TUTTI_PORTS through "
             "any firewall, or name the network between the hosts in TUTTI_INTERFACE.";
    }
    if (!loopback_ && resolved_.empty()) {
      return fmt::format("The master's name \"{}\" does not resolve. Check MASTER_ADDR.",
                         launch_.master_address);
    }
    std::string text = fmt::format(
        "Check that it runs, that MASTER_ADDR and MASTER_PORT lead to it, and that no other "
        "process has joined as rank {}.",
        launch_.rank);
    if (loopback_ && !launch_.is_one_host) text += " Loopback leads to it only on its own host.";
    if (was_refused_)
      text += " A job with another TUTTI_TOKEN, or another attempt, refused the call.";
    if (launch_.meeting == Meeting::TorchStore && !launch_.is_one_host) {
      text +=
          " Under torchrun it has a port of its own: let the range in TUTTI_PORTS through any "
          "firewall, Service or port forwarding.";
    }
    return text;
  }

  const Launch& launch_;
  const Settings& settings_;
  /// Set if the master is to be called there, whatever its name resolves to.
  std::optional<Address> loopback_;
  std::vector<Address> resolved_;
  std::optional<Clock::time_point> looked_up_at_;
  Deadline deadline_;
  Dialer dialer_;
  /// What the calls so far have shown.
  std::string tried_;
  bool was_refused_ = false;
  bool has_met_stranger_ = false;
};

}  // namespace

std::optional<Address> loopback_of_master(const Launch& launch) {
  const std::optional<Address> spelled = spelled_loopback(launch.master_address);
  return !spelled && launch.is_one_host ? spelled_loopback("localhost") : spelled;
}

/// PyTorch listens on all interfaces whatever the address, so node 0 of several is often given
/// `localhost`. But such nodes may also share one machine, and a job there that has no secret
/// must not be opened to the network. torchrun's own store is open anyway.
Address listen_host_of_master(const Launch& launch, const Settings& settings) {
  const std::optional<Address> loopback = loopback_of_master(launch);
  const bool may_open = !settings.token.empty() || launch.meeting == Meeting::TorchStore;
  return loopback && !(launch.has_several_nodes && may_open) ? *loopback : Address::any(0);
}

void warn_if_open(const Address& listener, const Settings& settings) {
  if (listener.is_local() || !settings.token.empty()) return;
  log(LogLevel::Warning,
      fmt::format("listening on port {} beyond loopback with no secret: whoever reaches it can "
                  "join the job. Set the same TUTTI_TOKEN on all ranks.",
                  listener.port()));
}

Bootstrap meet_at_rendezvous(const Launch& launch, const Settings& settings) {
  Rendezvous rendezvous(launch, settings);
  if (launch.meeting == Meeting::LocalSocket) return rendezvous.at_local_socket();
  if (launch.meeting == Meeting::TorchStore) return rendezvous.through_torch_store();
  return launch.port_seed ? rendezvous.at_derived_port() : rendezvous.at_master();
}

Bootstrap meet_under_tls(const Launch& launch, const Settings& settings,
                         const AllGather& all_gather) {
  compare_settings(launch, settings, all_gather);
  return Rendezvous(launch, settings).announced_through(all_gather);
}

}  // namespace tutti::detail
