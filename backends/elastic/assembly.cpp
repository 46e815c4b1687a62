#include "backends/elastic/assembly.h"

#include <sys/eventfd.h>

#include <cmath>

#include "backends/bootstrap/rendezvous.h"
#include "backends/bootstrap/topology.h"
#include "core/base/environment.h"
#include "core/base/fail.h"
#include "core/base/interruption.h"
#include "core/base/log.h"
#include "core/base/threads.h"
#include "core/base/wire.h"

namespace tutti::detail {
namespace {

/// How long a majority that regroups waits for a silent rank: five seconds by default. That is
/// short because the rank has usually been silent for a heartbeat timeout already.
Seconds patience_for(Seconds heartbeat_timeout) {
  return std::max(heartbeat_timeout / 6, std::min(heartbeat_timeout, Seconds(5)));
}

/// Empty if there is no way there yet. Connecting a datagram socket sends nothing.
std::string address_towards(const std::vector<std::string>& hosts) {
  for (const std::string& host : hosts) {
    const Address goal = Address::numeric(host, 1).value();
    const Descriptor probe(socket(goal.family(), SOCK_DGRAM | SOCK_CLOEXEC, 0));
    if (!probe || connect(probe.get(), goal.get(), goal.size()) != 0) continue;
    if (const Address own = Address::local_end(probe.get()); !own.is_local()) return own.host();
  }
  return {};
}

std::vector<std::string> hosts_of_member(const Address& listen_host, const std::string& own_address,
                                         const Settings& settings) {
  if (listen_host.is_local()) return {listen_host.host()};
  if (!settings.network_interface.empty()) return {address_on_interface(settings)};
  if (!own_address.empty()) return {own_address};
  std::vector<std::string> hosts = fallback_addresses();
  hosts.insert(hosts.begin(), "127.0.0.1");
  return hosts;
}

}  // namespace

Assembly::Assembly(const Launch& launch, const Settings& settings)
    : timeout_(settings.timeout),
      patience_(patience_for(settings.heartbeat_timeout)),
      master_(loopback_of_master(launch) ? loopback_of_master(launch)->host()
                                         : launch.master_address),
      own_address_(address_towards(master_.hosts())),
      wake_up_(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)) {
  if (!wake_up_) fail_errno("open an eventfd");
  const Address host = listen_host_of_master(launch, settings);
  if (launch.rank == 0) warn_if_open(host.with_port(launch.master_port), settings);
  Member self{id_, launch.rank, hosts_of_member(host, own_address_, settings)};
  // Not the launcher's attempt: processes of any age make up one job.
  const Key key{derive_key(pack(settings.token, "elastic")), settings.encrypt};
  contacts_.emplace(Contacts::Options{key, host, settings.ports, launch.master_port, patience_},
                    self);
  agreement_.emplace(
      Agreement::Options{launch.size, settings.min_ranks, host.is_local(),
                         env_integer("TUTTI_JOIN_ONLY", 0, 1) == 1, settings.heartbeat_timeout,
                         settings.timeout, choices_of(launch, settings),
                         fmt::format("{}:{}", launch.master_address, launch.master_port),
                         host.is_local() ? host.host() : "127.0.0.1"},
      std::move(self), *contacts_, master_);
  thread_ = start_thread("tutti-assembly", [this] { run(); });
}

Assembly::~Assembly() {
  std::unique_lock lock(mutex_);
  is_stopping_ = true;
  lock.unlock();
  eventfd_write(wake_up_.get(), 1);
  thread_.join();
}

// The program's thread.

Assembly::Seat Assembly::apply(bool has_met_silence) {
  std::unique_lock lock(mutex_);
  agreement_->apply(has_met_silence);
  own_part_.reset();
  parts_.clear();
  gathered_.reset();
  await(
      lock, [this] { return agreement_->accepted().has_value(); },
      [this] { return agreement_->describe_wait(); });
  const Roster& roster = *agreement_->accepted();
  const auto check = [this] {
    const std::lock_guard held(mutex_);
    check_offer();
  };
  return {static_cast<int>(roster.find(id_) - roster.members.data()),
          roster,
          {[this](const std::string& mine) { return all_gather(mine); }, check, own_address_}};
}

void Assembly::establish() {
  const std::lock_guard lock(mutex_);
  agreement_->establish();
  has_newcomers_ = false;
  eventfd_write(wake_up_.get(), 1);
}

void Assembly::note_call() {
  int left = calls_until_sure_.load(std::memory_order_relaxed);
  if (left > 0) calls_until_sure_.compare_exchange_strong(left, left - 1);
}

std::vector<std::string> Assembly::all_gather(const std::string& mine) {
  std::unique_lock lock(mutex_);
  own_part_ = mine;
  const auto is_done = [this] {
    if (!gathered_) check_offer();
    return gathered_.has_value();
  };
  await(lock, is_done, [] { return "the other ranks to finish set-up. See their own output."; });
  return *std::exchange(gathered_, {});
}

void Assembly::check_offer() const {
  if (failure_) std::rethrow_exception(failure_);
  if (agreement_->has_fallen_through())
    fail(ErrorKind::RankLost, "a rank was lost while the job was regrouping.");
}

void Assembly::await(std::unique_lock<std::mutex>& lock, const std::function<bool()>& is_done,
                     const std::function<std::string()>& awaited) {
  eventfd_write(wake_up_.get(), 1);
  bool has_warned = false;
  for (Stopwatch waited;; changed_.wait_for(lock, Seconds(0.1))) {
    if (is_interruption_check_due()) {
      lock.unlock();
      check_interruption();
      lock.lock();
    }
    if (failure_) std::rethrow_exception(failure_);
    if (is_done()) return;
    if (waited.elapsed() > timeout_)
      fail(ErrorKind::Timeout, "waited {:g} s in vain for {}", timeout_.count(), awaited());
    if (waited.elapsed() > kSlowStart && !std::exchange(has_warned, true))
      log(LogLevel::Warning, "still waiting for " + awaited());
  }
}

// The assembly's thread.

void Assembly::run() noexcept {
  std::unique_lock lock(mutex_);
  try {
    serve(lock);
  } catch (...) {
    failure_ = std::current_exception();
  }
  contacts_.reset();
  changed_.notify_all();
}

void Assembly::serve(std::unique_lock<std::mutex>& lock) {
  std::vector<pollfd> watched;
  for (Clock::time_point last_round = Clock::now(); !is_stopping_;) {
    watched.clear();
    const Seconds limit = contacts_->watch(watched);
    watched.push_back({wake_up_.get(), POLLIN, 0});
    lock.unlock();
    poll(watched.data(), watched.size(), static_cast<int>(std::ceil(limit.count() * 1000)));
    eventfd_t ignored = 0;
    if (watched.back().revents != 0) eventfd_read(wake_up_.get(), &ignored);
    lock.lock();

    try {
      contacts_->advance(watched);
    } catch (const Error& error) {
      // A caller with other settings is no reason to end a running job.
      if (error.kind() != ErrorKind::Mismatch || !agreement_->roster().exists()) throw;
      log(LogLevel::Warning, cause_of(error));
    }
    if (Clock::now() - std::exchange(last_round, Clock::now()) > patience_ / 2)
      calls_until_sure_ = 2;
    if (calls_until_sure_ > 0) agreement_->doubt();
    agreement_->advance();
    relay();
    has_newcomers_ = agreement_->has_newcomers();
    changed_.notify_all();
  }
}

/// Parts go to the leader, and the whole comes back. Both name the leader's attempt.
void Assembly::relay() {
  const std::vector<Contacts::Letter> letters = contacts_->take_letters();
  if (!agreement_->accepted()) return;
  const Roster& roster = *agreement_->accepted();
  const MemberId leader = agreement_->leader();
  const std::uint64_t attempt = roster.find(leader)->attempt;
  for (const auto& [sender, text] : letters) {
    WireReader reader(text);
    if (reader.next<std::uint64_t>() != attempt) continue;
    leader == id_ ? reader.get(parts_[sender]) : reader.get(gathered_.emplace());
  }
  if (own_part_ && leader == id_) parts_[id_] = *own_part_;
  if (own_part_ && leader != id_) contacts_->send(leader, pack(attempt, *own_part_));
  own_part_.reset();
  if (parts_.size() < roster.members.size()) return;

  gathered_.emplace();
  for (const Member& member : roster.members) gathered_->push_back(std::move(parts_[member.id]));
  parts_.clear();
  const std::string whole = pack(attempt, *gathered_);
  for (const Member& member : roster.members) {
    if (member.id != id_) contacts_->send(member.id, whole);
  }
}

}  // namespace tutti::detail
