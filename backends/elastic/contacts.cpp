#include "backends/elastic/contacts.h"

#include <algorithm>

#include "core/base/wire.h"

namespace tutti::detail {
namespace {

enum class Frame : std::uint8_t { Beat, Report, Letter };

constexpr Seconds kLongestBeat(0.1);

/// From 4 ms to a quarter of a second. A dying process may take a call before its port closes.
Clock::duration pause_after(int failures) {
  return std::chrono::milliseconds(4 << std::min(failures, 6));
}

}  // namespace

/// Each member has a key of its own, so that whoever inherits its port is not taken for it.
Contacts::Contacts(Options options, Member& self) : options_(std::move(options)) {
  Descriptor listener = listen_in_range(options_.listen_host, options_.ports, self.slot);
  self.port = Address::local_end(listener.get()).port();
  own_port_.emplace(std::move(listener), options_.key.derive(pack(self.id)));
}

Contacts::Callee& Contacts::callee_at(const std::vector<std::string>& hosts, int port,
                                      MemberId id) {
  const std::string name = pack(hosts, port, id);
  if (const auto known = callees_.find(name); known != callees_.end()) return known->second;
  Callee& callee =
      callees_.emplace(name, Callee{{}, options_.key.derive(pack(id)), make_stopwatch()})
          .first->second;
  for (const std::string& host : hosts) {
    if (const auto address = Address::numeric(host, port)) callee.addresses.push_back(*address);
  }
  return callee;
}

Contacts::Presence Contacts::call(const Member& member) {
  if (reports_.contains(member.id)) return Presence::Heard;
  Callee& callee = callee_at(member.hosts, member.port, member.id);
  if (callee.is_gone) return Presence::Dead;
  const bool is_silent =
      callee.has_fallen_silent || callee.unanswered.elapsed() > options_.patience;
  return is_silent ? Presence::Silent : Presence::Unknown;
}

const Report* Contacts::knock(const std::vector<std::string>& host) {
  return report_of(callee_at(host, options_.door_port, 0).answered_by);
}

bool Contacts::is_barred(const std::vector<std::string>& host) {
  return callee_at(host, options_.door_port, 0).is_barred;
}

void Contacts::hang_up() {
  if (callees_.empty()) return;
  close_lines([](const Line& line) { return line.callee != nullptr; });
  callees_.clear();
}

const Report* Contacts::report_of(MemberId id) const {
  const auto found = reports_.find(id);
  return found == reports_.end() ? nullptr : found->second;
}

void Contacts::publish(const Report& report) {
  own_report_ = pack(Frame::Report) + report.encode();
  for (Line& line : lines_) {
    line.link.post(own_report_);
    line.link.flush();
  }
}

void Contacts::send(MemberId to, std::string_view text) {
  const auto line = std::ranges::find_if(
      lines_, [&](const Line& other) { return other.report && other.report->self.id == to; });
  if (line == lines_.end()) return;
  line->link.post(pack(Frame::Letter).append(text));
  line->link.flush();
}

Seconds Contacts::watch(std::vector<pollfd>& watched) {
  own_port_->watch(watched);
  own_entries_ = watched.size();
  if (door_) door_->watch(watched);
  door_entries_ = watched.size() - own_entries_;
  for (const Line& line : lines_) watched.push_back(line.link.watch());

  Seconds limit = next_beat_ - Clock::now();
  for (auto& [name, callee] : callees_) {
    if (callee.has_line) continue;
    if (callee.attempt) callee.attempt->watch(watched);
    limit = std::min(limit,
                     callee.attempt ? callee.attempt->time_left() : callee.next_try - Clock::now());
  }
  return std::max(limit, Seconds(0));
}

void Contacts::advance(std::span<pollfd> watched) {
  const bool is_beat_due = Clock::now() >= next_beat_;
  auto entry = watched.begin() + static_cast<std::ptrdiff_t>(own_entries_ + door_entries_);
  close_lines([&](Line& line) {
    if ((entry++)->revents != 0 && !read(line)) return true;
    if (is_beat_due) line.link.post(pack(Frame::Beat));
    line.link.flush();
    return line.quiet.elapsed() > options_.patience;
  });
  for (auto& [name, callee] : callees_) dial(callee);
  while (auto caller = own_port_->serve(watched.first(own_entries_)))
    open_line(std::move(caller->link), nullptr);
  while (door_) {
    auto caller = door_->serve(watched.subspan(own_entries_, door_entries_));
    if (!caller) break;
    open_line(std::move(caller->link), nullptr);
  }

  if (!is_beat_due) return;
  next_beat_ = Clock::now() + std::chrono::duration_cast<Clock::duration>(
                                  std::min(kLongestBeat, options_.patience / 8));
  if (door_) return;
  if (Descriptor door = listen_unless_taken(options_.listen_host.with_port(options_.door_port)))
    door_.emplace(std::move(door), options_.key.derive(pack(MemberId{0})));
}

void Contacts::open_line(Link link, Callee* callee) {
  lines_.push_back({ControlLink(std::move(link)), callee, make_stopwatch()});
  lines_.back().link.post(own_report_);
  lines_.back().link.flush();
}

void Contacts::dial(Callee& callee) {
  if (callee.has_line || (!callee.attempt && Clock::now() < callee.next_try)) return;
  if (!callee.attempt) callee.attempt.emplace(callee.dialer, callee.addresses, callee.key, Claim{});
  std::optional<Dialer::Result> result = callee.attempt->advance();
  if (!result) return;
  callee.attempt.reset();
  const std::size_t strangers = result->refused + result->not_tutti;
  callee.is_barred = strangers > 0;
  callee.is_gone = !result->link && strangers + result->closed == callee.addresses.size();
  callee.next_try = Clock::now() + pause_after(callee.failures++);
  callee.has_line = static_cast<bool>(result->link);
  if (callee.has_line) open_line(std::move(result->link), &callee);
}

bool Contacts::read(Line& line) {
  const std::optional<std::size_t> size = line.link.receive();
  if (size > 0U) line.quiet = make_stopwatch();
  while (const std::optional<std::string_view> frame = line.link.next_frame()) {
    WireReader reader(*frame);
    const auto kind = reader.next<Frame>();
    if (kind == Frame::Report) line.report = Report::decode(reader.rest());
    if (kind == Frame::Letter && line.report)
      letters_.emplace_back(line.report->self.id, reader.rest());
  }
  return size.has_value();
}

void Contacts::close_lines(const std::function<bool(Line&)>& is_over) {
  reports_.clear();
  lines_.remove_if([&](Line& line) {
    const bool is_closed = is_over(line);
    const MemberId peer = line.report ? line.report->self.id : 0;
    if (Callee* const callee = line.callee; callee != nullptr && (is_closed || peer != 0)) {
      callee->has_line = !is_closed;
      callee->answered_by = is_closed ? 0 : peer;
      callee->has_fallen_silent = line.quiet.elapsed() > options_.patience;
      callee->unanswered = make_stopwatch();
      callee->failures = 0;
    }
    if (is_closed) losses_.push_back(peer);
    if (is_closed || peer == 0) return is_closed;
    const Report*& latest = reports_[peer];
    if (latest == nullptr || latest->version < line.report->version) latest = &*line.report;
    return false;
  });
}

}  // namespace tutti::detail
