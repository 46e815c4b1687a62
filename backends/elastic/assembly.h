#pragma once

#include <atomic>
#include <condition_variable>
#include <exception>
#include <map>
#include <mutex>
#include <optional>
#include <thread>

#include "backends/bootstrap/bootstrap.h"
#include "backends/bootstrap/launcher.h"
#include "backends/bootstrap/settings.h"
#include "backends/elastic/agreement.h"

namespace tutti::detail {

/// Runs a process's `Agreement` on a thread, from its first generation to its last, so that it
/// answers while the program computes. Once this is destroyed, the others find the process dead.
///
/// One thread at a time may call it, and any may call `has_newcomers` and `note_call`.
class Assembly {
 public:
  struct Seat {
    int rank = 0;
    Roster roster;
    /// Its calls throw `RankLost` once the offer has fallen through.
    Bootstrap bootstrap;
  };

  Assembly(const Launch& launch, const Settings& settings);
  Assembly(const Assembly&) = delete;
  Assembly& operator=(const Assembly&) = delete;
  ~Assembly();

  MemberId id() const { return id_; }
  /// Waits for an offer. `has_met_silence`: that is how the last generation failed.
  Seat apply(bool has_met_silence);
  /// The members of that offer have connected.
  void establish();

  bool has_newcomers() const { return has_newcomers_.load(std::memory_order_relaxed); }
  /// A collective of all members has completed.
  void note_call();

 private:
  void run() noexcept;
  void serve(std::unique_lock<std::mutex>& lock);
  void relay();
  std::vector<std::string> all_gather(const std::string& mine);
  /// These need `mutex_` held.
  void check_offer() const;
  void await(std::unique_lock<std::mutex>& lock, const std::function<bool()>& is_done,
             const std::function<std::string()>& awaited);

  const MemberId id_ = random_id();
  const Seconds timeout_;
  const Seconds patience_;
  MasterAddress master_;
  /// This host's end of the way to the master, unless that is loopback.
  std::string own_address_;
  Descriptor wake_up_;
  std::atomic<bool> has_newcomers_ = false;
  /// After this process was suspended: how many collectives must complete to prove that the others
  /// have not gone on without it. It takes two, as they may have done their part of one earlier.
  std::atomic<int> calls_until_sure_ = 0;

  std::mutex mutex_;
  std::condition_variable changed_;
  std::optional<Contacts> contacts_;
  std::optional<Agreement> agreement_;
  std::exception_ptr failure_;
  bool is_stopping_ = false;
  /// The all-gather in progress: this process's part until it is sent, the parts that the leader
  /// has, and the result.
  std::optional<std::string> own_part_;
  std::map<MemberId, std::string> parts_;
  std::optional<std::vector<std::string>> gathered_;
  std::thread thread_;
};

}  // namespace tutti::detail
