#include "backends/bootstrap/hydra.h"

#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

#include <climits>

#include "core/base/descriptor.h"
#include "core/base/environment.h"
#include "core/base/log.h"
#include "core/base/wire.h"

namespace tutti::detail {
namespace {

/// SO_PEERPIDFD and PID_FS_MAGIC, which older headers lack.
constexpr int kPeerPidfd = 77;
constexpr long kPidFsMagic = 0x50494446;

/// Containers on the host's network repeat each other's process ids, so add whose id it is.
std::string name_of_process(pid_t process) {
  struct stat name_space{};
  stat("/proc/self/ns/pid", &name_space);
  return pack(process, name_space.st_ino);
}

/// For a rank in a PID namespace of its own, where the launcher has no id. Since Linux 6.9 the
/// descriptor of a process has an inode that no other's has.
std::string name_of_hidden_peer(int socket) {
  int number = -1;
  socklen_t size = sizeof number;
  getsockopt(socket, SOL_SOCKET, kPeerPidfd, &number, &size);
  const Descriptor peer(number);
  struct statfs system{};
  struct stat file{};
  if (peer && fstatfs(peer.get(), &system) == 0 && system.f_type == kPidFsMagic &&
      fstat(peer.get(), &file) == 0) {
    return pack(file.st_ino);
  }
  if (!env_text("TUTTI_TOKEN")) {
    log(LogLevel::Warning,
        "this rank cannot see its launcher, so it may join another MPICH job that starts on this "
        "host at the same time. Give each job a TUTTI_TOKEN of its own.");
  }
  return {};
}

}  // namespace

// One process starts all ranks of a host, and it made their PMI sockets.
std::string hydra_job_id() {
  const int socket = static_cast<int>(env_integer("PMI_FD", 0, INT_MAX).value_or(-1));
  ucred maker{};
  socklen_t size = sizeof maker;
  const bool has_socket = getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &maker, &size) == 0;
  const pid_t launcher = has_socket ? maker.pid : getppid();
  return launcher > 0 ? name_of_process(launcher) : name_of_hidden_peer(socket);
}

}  // namespace tutti::detail
