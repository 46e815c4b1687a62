#pragma once

#include <atomic>
#include <map>
#include <memory>
#include <mutex>
#include <utility>
#include <vector>

#include "core/control/membership.h"

namespace tutti::detail {

/// Opens a large job's data links when they are first needed. The channel's thread makes and takes
/// the calls, so neither rank's program has to be in a call, and nothing else waits meanwhile.
///
/// The rank that has something to send calls. If both do at once, the higher rank's call stands: it
/// refuses the other, which admits it.
///
/// Any thread may call it.
class DataLinks {
 public:
  /// The lines of one backend: `lanes` for each rank of the job, with consecutive numbers.
  class Bundle {
   public:
    Bundle(DataLinks& owner, int lanes);
    Bundle(const Bundle&) = delete;
    Bundle& operator=(const Bundle&) = delete;
    ~Bundle();

    /// The number of lane 0. Peers need it in order to call.
    int first_number() const { return first_number_; }
    /// Does nothing if the line is open, or being opened.
    void open(Line line, int peers_number);

    /// Whether `take` has something. It costs one load.
    bool has_news() const { return has_news_.load(std::memory_order_relaxed); }
    /// The links that have opened since the last time, whichever side called.
    std::vector<std::pair<Line, Link>> take();
    /// An entry for `poll`, which is ready while there is news.
    pollfd watch() const { return {news_.get(), POLLIN, 0}; }

   private:
    friend class DataLinks;
    enum class State { Calling, Open };

    DataLinks& owner_;
    const int lanes_;
    int first_number_;
    Descriptor news_;
    std::atomic<bool> has_news_ = false;
    std::map<Line, State> states_;
    std::vector<std::pair<Line, Link>> opened_;
  };

  DataLinks(ControlChannel& channel, JobFailure& failure, const Membership& membership)
      : channel_(channel), failure_(failure), membership_(membership) {}

  /// Otherwise the job is small, and its backends connect when they are set up.
  bool is_available() const { return !channel_.is_complete(); }
  /// For the channel.
  LinkSource::Handler handler();

 private:
  /// Needs `mutex_` held. Null once the line's backend is gone.
  Bundle* bundle_of(Line line);
  bool admits(Line line);
  void on_link(Line line, Link link);
  bool should_retry(const LinkSource::Setback& setback);

  ControlChannel& channel_;
  JobFailure& failure_;
  const Membership& membership_;
  std::atomic<bool> has_warned_ = false;

  std::mutex mutex_;  ///< Also guards the bundles.
  int next_number_ = Line::kControl + 1;
  std::vector<Bundle*> bundles_;
};

}  // namespace tutti::detail
