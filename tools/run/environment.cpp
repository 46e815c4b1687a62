#include "tools/run/environment.h"

#include <netinet/in.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <map>
#include <string_view>

#include "backends/net/crypto.h"
#include "core/base/environment.h"
#include "core/base/fail.h"

namespace tutti::run {
namespace {

/// An outer launcher's variables, which init() would believe before ours.
constexpr std::array<std::string_view, 5> kOutranking = {"TORCHELASTIC_", "OMPI_COMM_WORLD_",
                                                         "PMIX_", "PMI_", "MPI_LOCAL"};

/// While `holder` is bound, the kernel gives its port to no other job. It never listens, and it
/// allows reuse, so rank 0 can.
int reserve_port(const detail::Descriptor& holder) {
  sockaddr_in address{};
  address.sin_family = AF_INET;
  address.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
  socklen_t length = sizeof address;
  const int on = 1;
  auto* generic = reinterpret_cast<sockaddr*>(&address);
  if (::bind(holder.get(), generic, length) != 0 ||
      ::setsockopt(holder.get(), SOL_SOCKET, SO_REUSEADDR, &on, sizeof on) != 0 ||
      ::getsockname(holder.get(), generic, &length) != 0) {
    detail::fail_errno("take a free port on 127.0.0.1");
  }
  return ntohs(address.sin_port);
}

}  // namespace

JobEnvironment::JobEnvironment(const Options& options)
    : options_(options), port_(options.master_port) {
  if (options.nodes == 1) token_ = detail::random_token(32);
  if (port_ == 0) {
    port_holder_ = detail::Descriptor(::socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0));
    port_ = reserve_port(port_holder_);
  }
}

std::vector<std::string> JobEnvironment::variables(
    int local_rank, int attempt, const std::map<std::string, std::string>& further) const {
  std::map<std::string, std::string, std::less<>> own = {
      {"RANK", std::to_string(rank_of(local_rank))},
      {"WORLD_SIZE", std::to_string(options_.nodes * options_.ranks)},
      {"LOCAL_RANK", std::to_string(local_rank)},
      {"LOCAL_WORLD_SIZE", std::to_string(options_.ranks)},
      {"MASTER_ADDR", options_.master_host},
      {"MASTER_PORT", std::to_string(port_)},
      {"TUTTI_ATTEMPT", std::to_string(attempt)},
  };
  if (!token_.empty()) own["TUTTI_TOKEN"] = token_;
  own.insert(further.begin(), further.end());
  if (options_.min_ranks > 0 || detail::env_text("TUTTI_MIN_RANKS"))
    own["TUTTI_MIN_RANKS"] = std::to_string(options_.min_ranks);

  std::vector<std::string> result;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string_view text = *entry;
    const auto begins = [&](std::string_view prefix) { return text.starts_with(prefix); };
    if (own.contains(text.substr(0, text.find('=')))) continue;
    if (std::none_of(kOutranking.begin(), kOutranking.end(), begins)) result.emplace_back(text);
  }
  for (const auto& [name, value] : own) result.push_back(fmt::format("{}={}", name, value));
  return result;
}

}  // namespace tutti::run
