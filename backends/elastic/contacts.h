#pragma once

#include <functional>
#include <list>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "backends/elastic/roster.h"
#include "backends/net/dialer.h"
#include "backends/net/ports.h"
#include "core/control/control_link.h"

namespace tutti::detail {

/// A process's lines to the other processes of an elastic job, and the latest `Report` from each.
///
/// It listens on a port of its own. It also listens at its host's *door*, the master port, whenever
/// no other process of that host does. Whoever knows no member knocks at a door.
///
/// It never blocks, and has no lock.
class Contacts {
 public:
  struct Options {
    Key key;
    Address listen_host;
    PortRange ports;
    int door_port = 0;
    /// After this long without a word, a process counts as silent.
    Seconds patience{};
  };
  enum class Presence {
    Unknown,
    Heard,
    /// It may be frozen or cut off, and may live on.
    Silent,
    /// Its host says that it listens no more.
    Dead,
  };
  using Letter = std::pair<MemberId, std::string>;

  /// Fills in the port of `self`.
  Contacts(Options options, Member& self);

  /// These three place a call if there is no line yet, and keep calling until `hang_up`.
  Presence call(const Member& member);
  /// The report of whoever holds the door of that host, once it has answered.
  const Report* knock(const std::vector<std::string>& host);
  /// Whether that door is another job's or another program's.
  bool is_barred(const std::vector<std::string>& host);
  /// Ends the calls that this process has placed.
  void hang_up();

  /// By sender. Pointers stay valid until `advance` or `hang_up`.
  const std::map<MemberId, const Report*>& reports() const { return reports_; }
  const Report* report_of(MemberId id) const;
  /// Goes to all present and future lines.
  void publish(const Report& report);
  /// Is lost if the line ends first, as `take_losses` then tells.
  void send(MemberId to, std::string_view text);
  std::vector<Letter> take_letters() { return std::exchange(letters_, {}); }
  std::vector<MemberId> take_losses() { return std::exchange(losses_, {}); }

  /// Fills `watched` for `poll`, and says how long that may take. `advance` takes the outcome.
  Seconds watch(std::vector<pollfd>& watched);
  void advance(std::span<pollfd> watched);

 private:
  struct Callee {
    std::vector<Address> addresses;
    Key key;
    Stopwatch unanswered;
    Dialer dialer = {};
    std::optional<Dialer::Attempt> attempt = {};
    Clock::time_point next_try = {};
    int failures = 0;
    bool has_line = false;
    MemberId answered_by = 0;
    bool has_fallen_silent = false;
    /// What the last try showed: no address led to it, or one led to somebody else.
    bool is_gone = false;
    bool is_barred = false;
  };
  struct Line {
    ControlLink link;
    /// Null if the other end has called.
    Callee* callee = nullptr;
    Stopwatch quiet;
    std::optional<Report> report = {};
  };

  Callee& callee_at(const std::vector<std::string>& hosts, int port, MemberId id);
  Stopwatch make_stopwatch() const { return Stopwatch(options_.patience / 4); }
  void open_line(Link link, Callee* callee);
  void dial(Callee& callee);
  /// False once the line has ended.
  bool read(Line& line);
  void close_lines(const std::function<bool(Line&)>& is_over);

  const Options options_;
  std::optional<Acceptor> own_port_;
  std::optional<Acceptor> door_;
  std::map<std::string, Callee> callees_;
  std::list<Line> lines_;
  std::map<MemberId, const Report*> reports_;
  std::string own_report_;
  std::vector<Letter> letters_;
  std::vector<MemberId> losses_;
  Clock::time_point next_beat_;
  /// How many of the watched entries are those of `own_port_`, and of `door_` after them.
  std::size_t own_entries_ = 0;
  std::size_t door_entries_ = 0;
};

}  // namespace tutti::detail
