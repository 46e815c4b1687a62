#include "backends/elastic/standing.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <system_error>

#include "core/base/descriptor.h"
#include "core/base/environment.h"
#include "core/base/fail.h"
#include "core/base/hash.h"
#include "core/base/log.h"
#include "core/base/wire.h"

namespace tutti::detail {

void Standing::write() const {
  const std::optional<std::string> path = env_text(kVariable);
  if (!path) return;
  const std::string fields = pack(job, generation, id, members, leaving);
  const std::string bytes = pack(hash_of(fields), fields);
  const Descriptor file(::open(path->c_str(), O_WRONLY | O_CLOEXEC));
  if (file && ::pwrite(file.get(), bytes.data(), bytes.size(), sizeof(Relief)) == std::ssize(bytes))
    return;
  log(LogLevel::Warning,
      fmt::format("cannot write {}, so tutti-run will not know if this rank is left behind: {}",
                  *path, std::generic_category().message(errno)));
}

Relief Standing::read_relief() {
  const std::optional<std::string> path = env_text(kVariable);
  const Descriptor file(path ? ::open(path->c_str(), O_RDONLY | O_CLOEXEC) : -1);
  Relief relief{};
  return file && ::read(file.get(), &relief, sizeof relief) > 0 ? relief : Relief::Unknown;
}

void Standing::write_relief(int file, Relief relief) {
  if (::pwrite(file, &relief, sizeof relief, 0) < 0) fail_errno("write a file in memory");
}

Standing Standing::read(int file) try {
  struct stat status{};
  ::fstat(file, &status);
  std::string bytes(std::min<std::size_t>(status.st_size, FrameBuffer::kLargestFrame), '\0');
  if (::pread(file, bytes.data(), bytes.size(), sizeof(Relief)) <= 0) return {};
  std::uint64_t hash = 0;
  std::string fields;
  WireReader(bytes).unpack(hash, fields);
  Standing standing;
  if (hash != hash_of(fields)) return standing;
  WireReader(fields).unpack(standing.job, standing.generation, standing.id, standing.members,
                            standing.leaving);
  return standing;
} catch (const Error&) {
  return {};
}

}  // namespace tutti::detail
