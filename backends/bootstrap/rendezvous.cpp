#include "backends/bootstrap/rendezvous.h"

#include <unistd.h>

#include <cerrno>

#include "backends/bootstrap/bootstrap_server.h"
#include "backends/bootstrap/torch_store.h"
#include "core/base/fail.h"
#include "core/base/log.h"
#include "core/base/wire.h"

namespace tutti::detail {
namespace {

constexpr std::string_view kStoreKey = "/tutti/rendezvous";
/// For one try at a socket that may belong to something else.
constexpr Seconds kTimePerTry(5);

class Rendezvous {
 public:
  Rendezvous(const Launch& launch, const Settings& settings)
      : launch_(launch), settings_(settings), deadline_(settings.timeout) {}

  Bootstrap at_local_socket() {
    const std::string name = to_hex(derive_key(pack(geteuid(), launch_.launcher, launch_.job_id)));
    return at({Address::unix_socket("tutti-" + name)}, true);
  }

  Bootstrap at_master() { return at(master_addresses(launch_.master_port), stays_on_loopback()); }

  /// The store keeps its keys across restarts, so it only says where rank 0 listens. An entry
  /// from an earlier attempt leads nowhere, and is read again.
  Bootstrap through_torch_store() {
    TorchStore store(connect_to_store(), settings_.timeout);
    if (launch_.rank == 0) {
      Descriptor listener =
          listen(stays_on_loopback() ? master_addresses(0).front() : Address::any(0));
      const std::string salt = random_bytes(16);
      store.set(kStoreKey, pack(Address::local_end(listener.get()).port(), salt));
      return serve_bootstrap({std::move(listener), key(salt)}, launch_.size, settings_.timeout);
    }
    for (; !deadline_.has_expired(); deadline_.pause()) {
      const std::string entry = store.get(kStoreKey);
      if (entry.empty()) continue;
      int port = 0;
      std::string salt;
      WireReader(entry).unpack(port, salt);
      if (auto joined = try_join(master_addresses(port), key(salt))) return std::move(*joined);
    }
    throw no_master(launch_.master_address);
  }

 private:
  std::string key(const std::string& salt = {}) const {
    return derive_key(pack(settings_.token, launch_.job_id, salt));
  }

  /// A host's own name may resolve to 127.0.1.1 although other hosts reach it by that name, so
  /// only what is spelled as loopback counts.
  bool stays_on_loopback() const { return launch_.is_one_host || spelled_loopback(0); }

  std::optional<Address> spelled_loopback(int port) const {
    const std::string& host = launch_.master_address;
    const std::optional<Address> address =
        Address::numeric(host == "localhost" ? "127.0.0.1" : host, port);
    return address && address->is_local() ? address : std::nullopt;
  }

  std::vector<Address> master_addresses(int port) const {
    if (const std::optional<Address> loopback = spelled_loopback(port)) return {*loopback};
    if (launch_.is_one_host) return {Address::numeric("127.0.0.1", port).value()};
    return Address::resolve(launch_.master_address, port);
  }

  Link connect_to_store() {
    for (; !deadline_.has_expired(); deadline_.pause()) {
      for (const Address& address : Address::resolve(launch_.master_address, launch_.master_port)) {
        Deadline briefly = deadline_.at_most(kTimePerTry);
        if (Link link = connect_to(address, briefly)) return link;
      }
    }
    fail(ErrorKind::Startup,
         "cannot reach torchrun's store at {}:{}. Check MASTER_ADDR and MASTER_PORT.",
         launch_.master_address, launch_.master_port);
  }

  Bootstrap at(std::vector<Address> addresses, bool is_local) {
    if (launch_.rank == 0) {
      const Address endpoint = is_local ? addresses.front() : Address::any(launch_.master_port);
      return serve_bootstrap({listen(endpoint, addresses), key()}, launch_.size, settings_.timeout);
    }
    for (; !deadline_.has_expired(); deadline_.pause()) {
      // In a cluster, a name may begin to resolve only when its host is up.
      if (addresses.empty()) addresses = await_name();
      if (auto joined = try_join(addresses, key())) return std::move(*joined);
      if (last_answer_ == Admission::Refused || last_answer_ == Admission::NotTutti) {
        fail(ErrorKind::Startup, "{} belongs to {}. Give this job a MASTER_PORT of its own{}.",
             addresses.front().text(),
             last_answer_ == Admission::Refused
                 ? "another job or attempt, or one with another secret"
                 : "another program",
             last_answer_ == Admission::Refused ? ", and all its ranks the same TUTTI_TOKEN" : "");
      }
    }
    throw no_master(addresses.empty() ? launch_.master_address : addresses.front().text());
  }

  std::vector<Address> await_name() {
    for (Deadline deadline = deadline_.at_most(Seconds(30)); !deadline.has_expired();
         deadline.pause()) {
      if (auto addresses = master_addresses(launch_.master_port); !addresses.empty())
        return addresses;
    }
    fail(ErrorKind::Startup, "the master's name \"{}\" does not resolve. Check MASTER_ADDR.",
         launch_.master_address);
  }

  /// If `address` is taken, `rivals` are tried to see whether by another rank 0 of this job.
  Descriptor listen(const Address& address, const std::vector<Address>& rivals = {}) {
    Descriptor listener = listen_on(address);
    if (!listener && errno != EADDRINUSE)
      fail_errno("listen on " + address.text(), ErrorKind::Startup);
    if (!listener) {
      deadline_ = deadline_.at_most(Seconds(1));
      if (auto rival = try_join(rivals, key()))
        rival->all_gather({});  // Throws the rival's verdict.
      fail(ErrorKind::Startup,
           "rank 0 cannot listen on {}: the port is taken. Choose another MASTER_PORT.",
           address.text());
    }
    if (!address.is_local() && settings_.token.empty()) {
      log(LogLevel::Warning,
          fmt::format("listening on port {} beyond loopback with no secret: whoever reaches it "
                      "can join the job. Set the same TUTTI_TOKEN on all ranks.",
                      Address::local_end(listener.get()).port()));
    }
    return listener;
  }

  std::optional<Bootstrap> try_join(const std::vector<Address>& addresses, const std::string& key) {
    for (const Address& address : addresses) {
      Deadline briefly = deadline_.at_most(kTimePerTry);
      Link link = connect_to(address, briefly);
      if (!link) continue;
      // Hanging up on a slow rank 0 would look like this rank's death, so only a stale entry of
      // the store is worth giving up on early.
      Deadline& deadline = launch_.meeting == Meeting::TorchStore ? briefly : deadline_;
      last_answer_ = introduce(link, key, {launch_.rank, launch_.size}, deadline);
      if (last_answer_ == Admission::Granted)
        return join_bootstrap(std::move(link), launch_.size, settings_.timeout);
    }
    return std::nullopt;
  }

  Error no_master(const std::string& where) const {
    return {
        ErrorKind::Startup,
        fmt::format(
            "rank 0 did not answer at {} within {:g} s. Check that it runs, that MASTER_ADDR and "
            "MASTER_PORT lead to it, and that no other process has joined as rank {}.",
            where, settings_.timeout.count(), launch_.rank),
        {0}};
  }

  const Launch& launch_;
  const Settings& settings_;
  Deadline deadline_;
  Admission last_answer_ = Admission::NoAnswer;
};

}  // namespace

Bootstrap meet_at_rendezvous(const Launch& launch, const Settings& settings) {
  Rendezvous rendezvous(launch, settings);
  if (launch.meeting == Meeting::LocalSocket) return rendezvous.at_local_socket();
  return launch.meeting == Meeting::TorchStore ? rendezvous.through_torch_store()
                                               : rendezvous.at_master();
}

}  // namespace tutti::detail
