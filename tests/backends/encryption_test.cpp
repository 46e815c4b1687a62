// TUTTI_ENCRYPT: what a relay between two hosts sees, and what it can change.
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <memory>
#include <thread>
#include <tuple>

#include <openssl/ssl.h>

#include "backends/net/handshake.h"
#include "tests/backends/cluster.h"
#include "tests/backends/relay.h"
#include "tests/support/errors.h"
#include "tests/support/paths.h"

namespace tutti::test {
namespace {

using detail::Deadline;
using detail::Link;
using detail::TlsSession;
using testing::Contains;
using testing::HasSubstr;
using testing::Not;

constexpr const char* kLongToken = "0123456789abcdef0123456789abcdef";

/// Whether it is a series of TLS records, of which only the first, the hello, is not encrypted.
bool is_all_tls(std::string_view stream) {
  const auto byte = [&](std::size_t at) -> std::size_t {
    return static_cast<unsigned char>(stream[at]);
  };
  for (std::size_t at = 0; at + 5 <= stream.size(); at += 5 + 256 * byte(at + 3) + byte(at + 4)) {
    if (byte(at) != (at == 0 ? 22U : 23U)) return false;
  }
  return true;
}

std::pair<Link, Link> link_pair() {
  std::array<int, 2> ends{};
  EXPECT_EQ(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends.data()), 0);
  return {Link(detail::Descriptor(ends[0])), Link(detail::Descriptor(ends[1]))};
}

/// Even ranks are on host 0 and odd ranks on host 1, with a relay between them.
class Relayed : public testing::Test {
 protected:
  void SetUp() override {
    if (!TestNetwork::is_possible()) GTEST_SKIP() << "network namespaces need root";
    Relay::divert(network.emplace(4));
  }

  void start(BareJob& job, const BareJob::Body& body) const {
    job.start_all(body, [&](InitOptions& options) {
      network->enter(*options.rank % 2);
      options.master_address = TestNetwork::ipv4(0);
      options.master_port = Relay::kMasterPort;
      options.ports = Relay::kOtherPorts;
      options.token = kLongToken;
    });
  }

  std::optional<TestNetwork> network;
};

// Each test that looks for something runs without encryption too, to show that it can find it.
TEST_F(Relayed, NeitherDataNorMessagesCanBeRead) {
  for (const bool encrypt : {false, true}) {
    const Relay relay(*network);
    BareJob job(4, {.encrypt = encrypt});
    start(job, [](Communicator& world) {
      EXPECT_EQ(world.job().hosts, 2);
      sum_ranks(world);
      const Communicator pair = world.split(world.rank() / 2);
      EXPECT_THAT(pair.all_gather_strings("private data"), testing::Each("private data"));
      world.barrier();
      if (world.is_main()) world.abort("private reason");
      world.barrier();
    });
    for (int rank = 0; rank < 4; ++rank) {
      const Outcome outcome = job[rank].wait();
      EXPECT_EQ(outcome.status, 0) << outcome.log;
      ASSERT_TRUE(outcome.error);
      EXPECT_THAT(outcome.error->what(), HasSubstr("private reason"));
    }
    const std::vector<std::string> seen = relay.recordings();
    for (const char* words :
         {"tutti/2", "backend auto", "10.77.0.2", "private data", "private reason"})
      EXPECT_EQ(testing::Value(seen, Contains(HasSubstr(words))), !encrypt) << words;
    EXPECT_EQ(std::ranges::all_of(seen, is_all_tls), encrypt);
    EXPECT_TRUE(testing::Value(seen, Contains(testing::SizeIs(testing::Gt(100'000)))));
    EXPECT_FALSE(testing::Value(seen, Contains(HasSubstr(kLongToken))));
  }
}

TEST_F(Relayed, LinksThatALargeJobOpensLaterAreEncryptedToo) {
  const Relay relay(*network);
  BareJob job(10, {.encrypt = true});
  start(job, [](Communicator& world) {
    const std::string sent = "private data";
    std::string received(sent.size(), ' ');
    world.send(sent, (world.rank() + 5) % 10);
    world.receive(received, (world.rank() + 5) % 10);
    EXPECT_EQ(received, sent);
  });
  job.expect_success();
  const std::vector<std::string> seen = relay.recordings();
  EXPECT_FALSE(seen.empty());
  EXPECT_TRUE(std::ranges::all_of(seen, is_all_tls));
}

TEST_F(Relayed, TheLaunchersLinksCannotBeRead) {
  for (const bool encrypt : {false, true}) {
    const Relay relay(*network);
    std::deque<Process> nodes;
    for (const int node : {0, 1}) {
      nodes.emplace_back(
          Words{"nsenter", "--net=" + network->path(node), program_path("tutti-run"), "-n", "1",
                "--nnodes", "2", "--node-rank", std::to_string(node), "--master",
                TestNetwork::ipv4(0) + ':' + std::to_string(Relay::kMasterPort), "--max-restarts",
                "1", probe_path()},
          Variables{{"TUTTI_TOKEN", kLongToken},
                    {"TUTTI_PORTS", Relay::kOtherPorts},
                    {"TUTTI_ENCRYPT", encrypt ? "1" : "0"}});
    }
    expect_one_job(nodes, 2);
    const std::vector<std::string> seen = relay.recordings();
    EXPECT_EQ(testing::Value(seen, Contains(HasSubstr("--max-restarts"))), !encrypt);
    EXPECT_EQ(std::ranges::all_of(seen, is_all_tls), encrypt);
  }
}

TEST_F(Relayed, AProgramsOwnAllGatherCarriesNothingAboutOtherRanks) {
  const Relay relay(*network);
  BareJob job(2, {.encrypt = false});
  start(job, [](Communicator& outer) {
    Communicator inner = init({.rank = outer.rank(),
                               .size = 2,
                               .token = kLongToken,
                               .all_gather =
                                   [&](const std::string& mine) {
                                     EXPECT_THAT(mine, Not(HasSubstr(TestNetwork::ipv4(1))));
                                     return outer.all_gather_strings(mine);
                                   },
                               .ports = Relay::kOtherPorts,
                               .encrypt = true});
    EXPECT_THAT(inner.all_gather_strings("private data"), testing::SizeIs(2));
    sum_ranks(inner);
  });
  job.expect_success();
  EXPECT_FALSE(testing::Value(relay.recordings(), Contains(HasSubstr("private data"))));
}

TEST_F(Relayed, AlteredDataIsAnErrorAndNeverAWrongSum) {
  for (const bool encrypt : {false, true}) {
    const Shared<bool> has_altered;
    const Relay relay(*network, [&](std::span<char> piece) {
      if (piece.size() > 4000 && !(*has_altered).exchange(true)) piece[3000] ^= 1;
    });
    const Shared<int> wrong_sums;
    BareJob job(2, {.encrypt = encrypt});
    start(job, [&](Communicator& world) {
      std::vector<int> values(200'000, 1);
      world.all_reduce(values);
      *wrong_sums += std::ranges::count(values, 2) != std::ssize(values);
      world.barrier();
    });
    for (const int rank : {0, 1}) {
      const std::optional<Error> error = job[rank].wait().error;
      EXPECT_EQ(testing::Value(error ? error->what() : "", HasSubstr("TLS's integrity check")),
                encrypt);
    }
    EXPECT_EQ(*wrong_sums > 0, !encrypt);
  }
}

TEST_F(Relayed, AnAlteredHeartbeatEndsTheJob) {
  const Shared<int> idle_ranks;
  const Relay relay(*network, [&](std::span<char> piece) {
    if (*idle_ranks == 2) piece.back() ^= 1;
  });
  BareJob job(2, {.encrypt = true});
  start(job, [&](Communicator& world) {
    ++*idle_ranks;
    std::vector<int> never_sent(1);
    if (world.is_main()) world.receive(never_sent, 1);
    pause();
  });
  job[0].expect_error(ErrorKind::RankLost, {1}, {"is cut off", "TLS's integrity check"});
}

TEST_F(Relayed, AlteringAnyStepOfStartUpGivesAnErrorOrTheRightSum) {
  const Shared<int> countdown;
  const Relay relay(*network, [&](std::span<char> piece) {
    if ((*countdown)-- == 0) piece.back() ^= 1;
  });
  int errors = 0;
  bool has_altered = true;
  for (int step = 0; has_altered; ++step) {
    *countdown = step;
    const Shared<int> sums;
    BareJob job(2, {.encrypt = true});
    start(job, [&](Communicator& world) {
      std::vector<int> values = {world.rank() + 1};
      world.all_reduce(values);
      if (values[0] != 3) *sums = -3;
      ++*sums;
      world.barrier();
    });
    // To rank 0 a caller whose hello was altered is a stranger, so it may wait on.
    const Outcome outcome = job[1].wait();
    EXPECT_EQ(outcome.status, 0) << outcome.log;
    EXPECT_GE(*sums, outcome.error ? 0 : 2) << step;
    if (outcome.error) {
      EXPECT_THAT(outcome.error->what(), testing::AnyOf(HasSubstr("TLS's"), HasSubstr("gave up")));
    }
    errors += outcome.error.has_value();
    has_altered = *countdown < 0;
  }
  EXPECT_GE(errors, 10);
}

TEST(Encryption, AllRanksMustAgree) {
  for (const int odd : {0, 2}) {
    for (const bool others_encrypt : {false, true}) {
      BareJob job(3, {.token = kLongToken});
      job.start_all(sum_ranks, [&](InitOptions& options) {
        options.encrypt = others_encrypt != (options.rank == odd);
      });
      for (const int rank : {0, 1, 2}) {
        const std::optional<Error> error = job[rank].wait().error;
        ASSERT_TRUE(error);
        EXPECT_EQ(error->kind(), ErrorKind::Mismatch);
        EXPECT_THAT(error->what(), HasSubstr("the same TUTTI_ENCRYPT"));
      }
    }
  }
}

TEST(Encryption, RanksThatMeetThroughTheProgramMustAgreeToo) {
  BareJob job(2);
  job.start_all([](Communicator& outer) {
    init({.rank = outer.rank(),
          .size = 2,
          .token = kLongToken,
          .network_interface = "lo",
          .all_gather = [&](const std::string& mine) { return outer.all_gather_strings(mine); },
          .encrypt = outer.is_main()});
  });
  for (const int rank : {0, 1})
    job[rank].expect_error(ErrorKind::Mismatch, {0, 1}, {"TUTTI_ENCRYPT=0", "TUTTI_ENCRYPT=1"});
}

TEST(Encryption, CallersWithAnotherTokenAreRefusedAndTheJobGoesOn) {
  BareJob job(2, {.backend = "tcp", .token = kLongToken, .encrypt = true});
  job.start(0, sum_ranks);
  for (const bool encrypt : {false, true}) {
    job.start(1, sum_ranks,
              [&](InitOptions& options) {
                options.token += '!';
                options.encrypt = encrypt;
              })
        .expect_error(ErrorKind::Startup, {}, {"another secret"});
  }
  job.start(1, sum_ranks).expect_success();
  job[0].expect_success();
}

TEST(Encryption, BrokenHellosHoldNobodyUp) {
  for (const bool encrypt : {false, true}) {
    BareJob job(2, {.token = kLongToken, .encrypt = encrypt});
    job.start(0, sum_ranks);
    Deadline deadline(Seconds(60));
    const auto master = detail::Address::numeric("127.0.0.1", job.port()).value();
    std::deque<Link> strangers;
    for (const char* bytes : {"\x16", "\x16\x03\x01\x01\x01 half", "\x16 is no record"}) {
      Link& stranger = strangers.emplace_back();
      ASSERT_TRUE(
          eventually([&] { return static_cast<bool>(stranger = connect_to(master, deadline)); }));
      send_all(stranger, bytes, deadline);
    }
    job.start(1, sum_ranks);
    job.expect_success();
  }
}

TEST(Encryption, ACertificateDoesNotStandInForTheToken) {
  const auto owned = []<class T>(T* object, void (*release)(T*)) {
    return std::unique_ptr<T, void (*)(T*)>(object, release);
  };
  const auto key = owned(EVP_PKEY_Q_keygen(nullptr, nullptr, "ED25519"), EVP_PKEY_free);
  const auto certificate = owned(X509_new(), X509_free);
  X509_gmtime_adj(X509_getm_notBefore(certificate.get()), 0);
  X509_gmtime_adj(X509_getm_notAfter(certificate.get()), 3600);
  X509_set_pubkey(certificate.get(), key.get());
  ASSERT_GT(X509_sign(certificate.get(), key.get(), nullptr), 0);
  const auto context = owned(SSL_CTX_new(TLS_server_method()), SSL_CTX_free);
  ASSERT_EQ(SSL_CTX_use_cert_and_key(context.get(), certificate.get(), key.get(), nullptr, 1), 1);

  auto [client, other_end] = link_pair();
  const auto server = owned(SSL_new(context.get()), SSL_free);
  SSL_set_fd(server.get(), other_end.socket().get());
  TlsSession& session = client.encrypt(TlsSession::Role::Client, kLongToken);
  ASSERT_EQ(session.shake_hands(), false);
  SSL_accept(server.get());
  EXPECT_EQ(session.shake_hands(), std::nullopt);
  EXPECT_EQ(session.reason(), "certificate verify failed");
}

/// Runs two ranks on a host whose openssl.cnf has this line for all programs.
Finished run_with_system_default(const std::string& line) {
  const Scratch folder;
  const std::string file = folder.write(
      "openssl.cnf", "openssl_conf=a\n[a]\nssl_conf=b\n[b]\nsystem_default=c\n[c]\n" + line + '\n');
  return run({program_path("tutti-run"), "-n", "2", probe_path()},
             {{"TUTTI_ENCRYPT", "1"}, {"OPENSSL_CONF", file}});
}

TEST(Encryption, TakesNoOptionsFromTheSystem) {
  for (const char* line : {"VerifyMode=Require", "Protocol=-TLSv1.3"}) {
    const Finished finished = run_with_system_default(line);
    EXPECT_EQ(finished.status, 0) << line << '\n' << finished.err;
  }
}

TEST(Encryption, NamesASystemThatForbidsItsCipher) {
  EXPECT_THAT(run_with_system_default("CipherString=DEFAULT@SECLEVEL=4").err,
              HasSubstr("openssl.cnf"));
}

TEST(Encryption, AListenerThatHangsUpMayBeCalledAgain) {
  auto [client, listener] = link_pair();
  TlsSession& session = client.encrypt(TlsSession::Role::Client, kLongToken);
  shutdown(listener.socket().get(), SHUT_WR);
  EXPECT_EQ(session.shake_hands(), std::nullopt);
  EXPECT_EQ(session.fault(), TlsSession::Fault::None);
}

// A large job opens links even to say goodbye.
TEST(Encryption, LinksOpenDuringExitThoughTheProgramUsedOpenSslFirst) {
  constexpr int kSize = 9;
  static std::optional<Communicator> kept;
  const auto last_words = [] {
    const int rank = kept->rank();
    int heard = -1;
    kept->send({&rank, 1}, (rank + 1) % kSize);
    kept->receive({&heard, 1}, (rank + kSize - 1) % kSize);
    if (heard != (rank + kSize - 1) % kSize) std::abort();
  };
  BareJob job(kSize, {.backend = "tcp", .token = kLongToken, .encrypt = true});
  job.start_all(
      [](Communicator& world) {
        kept = world;
        std::exit(0);
      },
      [&](InitOptions&) {
        EXPECT_EQ(std::atexit(last_words), 0);  // So it runs after any handler of OpenSSL's.
        SSL_CTX_free(SSL_CTX_new(TLS_method()));
      });
  job.expect_success();
}

TEST(Encryption, ANewLinkAfterOpenSslsEndIsAnError) {
  Fork([] {
    auto [before, after] = link_pair();
    before.encrypt(TlsSession::Role::Client, kLongToken).shake_hands();
    OPENSSL_cleanup();  // As `exit` does, if OpenSSL was started before Tutti was loaded.
    after.encrypt(TlsSession::Role::Server, kLongToken).shake_hands();
  }).expect_error(ErrorKind::System, {}, {"OpenSSL has shut down"});
}

TEST(Encryption, NeedsALongToken) {
  expect_refusal(run({probe_path()}, {{"TUTTI_ENCRYPT", "1"}, {"TUTTI_TOKEN", ""}}), "not set");
  expect_refusal(run({probe_path()}, {{"TUTTI_ENCRYPT", "yes"}}), "TUTTI_ENCRYPT");
  const Variables too_short = {{"TUTTI_ENCRYPT", "1"}, {"TUTTI_TOKEN", std::string(31, 't')}};
  expect_refusal(run({probe_path()}, too_short), "at least 32 characters");
  const FreePort port;
  const Finished launcher =
      run({program_path("tutti-run"), "-n", "1", "--nnodes", "2", "--node-rank", "1", "--master",
           "127.0.0.1:" + std::to_string(port.number()), "--max-restarts", "1", "true"},
          too_short);
  EXPECT_NE(launcher.status, 0);
  EXPECT_THAT(launcher.err, HasSubstr("at least 32 characters"));
}

TEST(Encryption, RefusesBackendsThatItCannotProtect) {
  for (const std::string backend : {"mpi", "nccl", "own"}) {
    expect_error(ErrorKind::Unavailable, {"cannot protect the " + backend}, [&] {
      init({.backend = backend, .token = kLongToken, .backends = {{"own", {}}}, .encrypt = true});
    });
  }
}

TEST(Encryption, ALinkOutlastsFullSocketsAndAChangeOfKeys) {
  Link client;
  Link server;
  std::tie(client, server) = link_pair();
  client.encrypt(TlsSession::Role::Client, kLongToken).shake_hands();
  server.encrypt(TlsSession::Role::Server, kLongToken).shake_hands();
  ASSERT_EQ(client.tls()->shake_hands(), true);

  constexpr std::size_t kSingleBytes = 70'000;
  std::string sent(2'000'000, '\0');
  for (std::size_t index = 0; index < sent.size(); ++index)
    sent[index] = static_cast<char>(index % 251);
  const std::jthread sender([&] {
    Deadline deadline(Seconds(60));
    for (std::size_t index = 0; index < kSingleBytes; ++index)
      send_all(client, {&sent[index], 1}, deadline);
    send_all(client, std::string_view(sent).substr(kSingleBytes), deadline);
  });
  Deadline deadline(Seconds(60));
  EXPECT_TRUE(receive_exactly(server, sent.size(), deadline) == sent);
}

}  // namespace
}  // namespace tutti::test
