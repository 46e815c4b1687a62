#include "tools/run/output.h"

#include <poll.h>
#include <sys/eventfd.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <termios.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstdlib>
#include <iterator>
#include <memory>
#include <system_error>

#include "core/base/log.h"
#include "core/base/threads.h"
#include "tools/run/pipe.h"

namespace tutti::run {
namespace {

/// A longer line is broken, so that memory stays bounded.
constexpr std::size_t kLongestLine = std::size_t{16} << 20;
constexpr std::size_t kLongestPreview = 1024;
constexpr std::string_view kEraseLine = "\r\x1b[K";

/// A pseudo-terminal of the size of `model`, or a pipe where the system has none left.
Pipe open_terminal_like(int model) {
  Pipe ends{pipe_end(::posix_openpt(O_RDWR | O_NOCTTY | O_CLOEXEC)), {}};
  if (!ends.reader || ::unlockpt(ends.reader.get()) != 0) return open_pipe();
  ends.writer = pipe_end(::open(::ptsname(ends.reader.get()), O_RDWR | O_NOCTTY | O_CLOEXEC));
  termios mode{};
  if (::tcgetattr(ends.writer.get(), &mode) != 0) return open_pipe();
  ::cfmakeraw(&mode);
  ::tcsetattr(ends.writer.get(), TCSANOW, &mode);
  winsize size{};
  if (::ioctl(model, TIOCGWINSZ, &size) == 0) ::ioctl(ends.writer.get(), TIOCSWINSZ, &size);
  return ends;
}

/// What a terminal shows of a line that was redrawn from its start.
std::string_view last_drawing(std::string_view line) {
  const std::size_t last = line.find_last_not_of('\r');
  if (last == line.npos) return {};
  const std::size_t first = line.rfind('\r', last) + 1;
  return line.substr(first, last + 1 - first);
}

}  // namespace

void report(std::string_view text) {
  detail::write_line(STDERR_FILENO, fmt::format("tutti-run: {}", text));
}

bool has_reader_left() {
  const auto has_left = [](int destination) {
    // A terminal hangs up too, but a job under nohup is meant to outlive it.
    struct stat file{};
    pollfd polled{destination, 0, 0};
    return ::fstat(destination, &file) == 0 && (S_ISFIFO(file.st_mode) || S_ISSOCK(file.st_mode)) &&
           ::poll(&polled, 1, 0) > 0;
  };
  return has_left(STDOUT_FILENO) || has_left(STDERR_FILENO);
}

Output::Output() : news_(::eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)) {
  if (!news_) detail::fail_errno("open an eventfd");
}

Output::~Output() {
  seal();
  if (thread_.joinable()) thread_.join();
}

detail::Descriptor Output::add_stream(int destination, std::string prefix) {
  const bool on_terminal = ::isatty(destination) != 0;
  Pipe ends = on_terminal ? open_terminal_like(destination) : open_pipe();
  const std::lock_guard lock(mutex_);
  added_.push_back({std::move(ends.reader), destination, on_terminal, std::move(prefix), {}});
  ::eventfd_write(news_.get(), 1);
  return std::move(ends.writer);
}

void Output::start() {
  const auto task = std::make_shared<std::packaged_task<void()>>([this] { pump(); });
  std::future<void> done = task->get_future();
  thread_ = detail::start_thread("tutti-output", [task] { (*task)(); });
  pump_ = std::move(done);
}

void Output::seal() {
  const std::lock_guard lock(mutex_);
  is_sealed_ = true;
  ::eventfd_write(news_.get(), 1);
}

bool Output::wait_briefly() {
  seal();
  return !pump_.valid() ||
         pump_.wait_for(std::chrono::milliseconds(50)) == std::future_status::ready;
}

void Output::pump() {
  while (true) {
    std::unique_lock lock(mutex_);
    eventfd_t ignored = 0;
    ::eventfd_read(news_.get(), &ignored);
    std::ranges::move(added_, std::back_inserter(streams_));
    added_.clear();
    std::erase_if(streams_, [](const Stream& stream) { return !stream.source; });
    if (streams_.empty() && is_sealed_) return;
    lock.unlock();

    std::vector<pollfd> polled;
    polled.reserve(streams_.size() + 1);
    for (const Stream& stream : streams_) polled.push_back({stream.source.get(), POLLIN, 0});
    polled.push_back({news_.get(), POLLIN, 0});
    ::poll(polled.data(), polled.size(), -1);
    for (std::size_t index = 0; index < streams_.size(); ++index) {
      if (polled[index].revents != 0 && streams_[index].source) take(streams_[index]);
    }
  }
}

void Output::take(Stream& stream) {
  std::array<char, 65536> chunk;
  const ssize_t count = ::read(stream.source.get(), chunk.data(), chunk.size());
  std::string& pending = stream.unfinished;
  const std::size_t searched = pending.size();
  if (count > 0) {
    pending.append(chunk.data(), count);
  } else {
    stream.source = {};
  }
  const bool must_end = count <= 0 || pending.size() > kLongestLine;
  if (must_end && !pending.empty() && pending.back() != '\n') pending += '\n';

  std::string text;
  const auto show = [&](std::string_view line) {
    text.append(stream.prefix).append(stream.on_terminal ? last_drawing(line) : line);
  };
  std::size_t start = 0;
  for (std::size_t end = pending.find('\n', searched); end != pending.npos;
       end = pending.find('\n', start)) {
    show(std::string_view(pending).substr(start, end - start));
    text += '\n';
    start = end + 1;
  }
  pending.erase(0, start);

  // A terminal shows a prompt or a progress bar at once, and gives it up when other text comes.
  if (stream.on_terminal && (count > 0 || !text.empty())) {
    if (previewing_) text.insert(0, kEraseLine);
    previewing_ = false;
    if (const std::string_view drawing = last_drawing(pending); !drawing.empty()) {
      pending.erase(0, drawing.data() - pending.data());
      if (pending.size() <= kLongestPreview) {
        show(pending);
        previewing_ = true;
      }
    }
  }
  write(stream.destination, text);
}

void Output::write(int destination, std::string_view text) {
  while (!text.empty()) {
    const ssize_t written = ::write(destination, text.data(), text.size());
    if (written >= 0) {
      text.remove_prefix(written);
    } else if (errno == EAGAIN) {
      pollfd polled{destination, POLLOUT, 0};
      ::poll(&polled, 1, -1);
    } else if (errno == EPIPE) {
      // The reader left, as `head` does. The ranks learn of it as they would without a launcher.
      for (Stream& stream : streams_) {
        if (stream.destination == destination) stream.source = {};
      }
      return;
    } else {
      // A full disk is no reason to lose the training too.
      failure_ = "some output was lost: " + std::generic_category().message(errno);
      return;
    }
  }
}

}  // namespace tutti::run
