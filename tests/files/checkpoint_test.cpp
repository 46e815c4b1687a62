#include <sched.h>
#include <sys/mount.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cmath>
#include <csignal>
#include <thread>

#include <gmock/gmock.h>

#include <tutti/checkpoint.h>
#include <tutti/helpers.h>
#include <tutti/random.h>

#include "tests/support/errors.h"
#include "tests/support/process.h"
#include "tests/support/ranks.h"
#include "tests/support/scratch.h"
#include "tests/support/warnings.h"

namespace tutti::test {
namespace {

using Names = std::vector<std::string>;

/// A trainer's own state. All of it follows from `version`.
struct Trainer {
  std::vector<float> weights;
  std::vector<float> matrix;
  std::int64_t step;
  std::string note;
  Checkpoint checkpoint;

  Trainer(const Communicator& world, int version, std::size_t size = 1000)
      : weights(size), matrix(6), step(version), note(version, 'n'), checkpoint(world) {
    for (std::size_t index = 0; index < size; ++index) weights[index] = index + version * 0.5F;
    for (std::size_t index = 0; index < 6; ++index) matrix[index] = index * 10.0F - version;
    checkpoint.add("weights", weights);
    checkpoint.add("matrix", matrix, {2, 3});
    checkpoint.add("step", step);
    checkpoint.add("note", note);
  }

  bool operator==(const Trainer& other) const {
    return weights == other.weights && matrix == other.matrix && step == other.step &&
           note == other.note;
  }
};

/// Each rank holds one number of a vector that is saved whole.
struct Sharded {
  Communicator world;
  float mine;
};

std::vector<CheckpointEntry> checkpoint_entries(Sharded& object) {
  const Communicator& world = object.world;
  return {{.info = {"whole", DType::Float32, {world.size()}},
           .get = [&](View whole) { world.gather({&object.mine, 1}, whole, 0); },
           .set = [&](ConstView whole) { object.mine = whole.as<float>()[world.rank()]; },
           .check =
               [&](ConstView whole) {
                 if (whole.as<float>()[world.rank()] < 0)
                   throw Error(ErrorKind::BadData, "negative");
               }}};
}

TEST(Checkpoint, LoadsAtAnyRankCountFromRankZerosFile) {
  const Scratch scratch;
  const auto path = [&](const Communicator& world) {
    return world.is_main() ? scratch.path("a") : scratch.path("not/shared");
  };
  on_ranks(3, [&](Communicator& world) {
    const Trainer trainer(world, 7 + world.rank());
    EXPECT_FALSE(trainer.checkpoint.load_if_exists(path(world)));
    trainer.checkpoint.check_writable(path(world));
    trainer.checkpoint.save(path(world));
  });
  EXPECT_EQ(scratch.names(), Names{"a"});
  for (const int size : {1, 2, 4}) {
    on_ranks(size, [&](Communicator& world) {
      Trainer trainer(world, world.rank());
      EXPECT_TRUE(trainer.checkpoint.load_if_exists(path(world)));
      EXPECT_TRUE(trainer == Trainer(world, 7));
    });
  }
}

TEST(Checkpoint, RestoresRandomState) {
  const Scratch scratch;
  on_ranks(2, [&](Communicator& world) {
    Checkpoint checkpoint(world);
    checkpoint.add_random_state();
    manual_seed(world, 5);
    shared_generator().discard(1000);
    next_random_step();
    checkpoint.save(scratch.path("a"));
    const std::pair expected(shared_generator()(), rank_random());
    manual_seed(world, 6);
    checkpoint.load(scratch.path("a"));
    EXPECT_EQ(std::pair(shared_generator()(), rank_random()), expected);
  });
}

TEST(Checkpoint, EntriesMayBeCollectiveAndMayRefuse) {
  const Scratch scratch;
  on_ranks(3, [&](Communicator& world) {
    Trainer trainer(world, 1);
    Sharded sharded{world, world.rank() + 1.0F};
    trainer.checkpoint.add("sharded", sharded);
    trainer.checkpoint.save(scratch.path("good"));
    EXPECT_EQ(SafetensorsFile(scratch.path("good")).read<float>("sharded/whole"),
              (std::vector<float>{1, 2, 3}));

    sharded.mine = world.rank() == 2 ? -1 : 0;
    trainer.checkpoint.save(scratch.path("bad"));
    trainer.step = 99;
    expect_error(ErrorKind::BadData, {"negative"},
                 [&] { trainer.checkpoint.load(scratch.path("bad")); });
    EXPECT_EQ(trainer.step, 99);
    trainer.checkpoint.load(scratch.path("good"));
    EXPECT_EQ(sharded.mine, world.rank() + 1);
  });
}

TEST(Checkpoint, FailedLoadListsEveryFaultAndChangesNothing) {
  const Scratch scratch;
  const std::vector<float> six(6, 42);
  const std::int64_t step = 42;
  write_safetensors(scratch.path("a"),
                    {{"step", {&step, 1}}, {"matrix", six, {3, 2}}, {"other", six}});
  write_safetensors(scratch.path("b"), {{"step", {&step, 1}}, {"other", six}});
  on_ranks(2, [&](Communicator& world) {
    Trainer trainer(world, 1);
    expect_error(ErrorKind::Mismatch,
                 {"missing: weights, note", "extra: other",
                  "misshapen: matrix (float32[3, 2] in the file, float32[2, 3] here)"},
                 [&] { trainer.checkpoint.load(scratch.path("a")); });
    expect_error(ErrorKind::Io, {"No such file"},
                 [&] { trainer.checkpoint.load(scratch.path("c")); });
    EXPECT_TRUE(trainer == Trainer(world, 1));

    trainer.checkpoint.load(scratch.path("b"), {.allow_missing = true, .allow_extra = true});
    EXPECT_EQ(trainer.step, 42);
    EXPECT_EQ(trainer.note, "n");
  });
}

TEST(Checkpoint, ARelaxedLoadReportsWhatItLetPassOrElseWarns) {
  const Scratch scratch;
  const std::string path = scratch.path("a");
  const std::vector<float> six(6, 42);
  write_safetensors(path, {{"matrix", six, {2, 3}}, {"other", six}});
  on_ranks(2, [&](Communicator& world) {
    const Trainer trainer(world, 1);
    LoadOptions options = {.allow_missing = true, .allow_extra = true};
    const auto load = [&] { trainer.checkpoint.load(path, options); };
    const std::string warning = warnings_of(load);
    EXPECT_EQ(warning.empty(), !world.is_main());
    if (world.is_main()) {
      EXPECT_THAT(warning,
                  ::testing::ContainsRegex("3 missing.*weights, step, note.*extra.*other"));
    }

    LoadReport report;
    options.report = &report;
    EXPECT_EQ(warnings_of(load), "");
    EXPECT_EQ(report.missing, (Names{"weights", "step", "note"}));
    EXPECT_EQ(report.extra, Names{"other"});

    trainer.checkpoint.save(path);
    load();
    EXPECT_EQ(report.missing.size() + report.extra.size(), 0U);
    options.report = nullptr;
    EXPECT_EQ(warnings_of(load), "");
  });
}

TEST(Checkpoint, AnUnsupportedTypeMattersOnlyWhereItIsWanted) {
  const Scratch scratch;
  const std::string header = R"({"a":{"dtype":"U8","shape":[],"data_offsets":[0,1]},)"
                             R"("b":{"dtype":"F8_E4M3","shape":[],"data_offsets":[1,2]}})";
  const std::string path =
      scratch.write("a", static_cast<char>(header.size()) + std::string(7, '\0') + header + "\5\6");
  on_ranks(2, [&](Communicator& world) {
    std::uint8_t a = 0;
    std::uint8_t b = 0;
    Checkpoint both(world);
    both.add("a", a);
    both.add("b", b);
    expect_error(ErrorKind::BadData, {"\"b\"", "F8_E4M3"}, [&] { both.load(path); });
    EXPECT_EQ(a, 0);
    Checkpoint one(world);
    one.add("a", a);
    expect_error(ErrorKind::Mismatch, {"extra: b"}, [&] { one.load(path); });
    LoadReport report;
    one.load(path, {.allow_extra = true, .report = &report});
    EXPECT_EQ(a, 5);
    EXPECT_EQ(report.extra, Names{"b"});
  });
}

TEST(Checkpoint, ASaveLeavesTheFilesOfLiveWriters) {
  const Scratch scratch;
  const std::string path = scratch.path("a");
  on_ranks(1, [&](Communicator& world) {
    // Each save makes another while its own file is open.
    int depth = 0;
    Checkpoint checkpoint(world);
    const auto get = [&](View value) {
      value.as<std::int32_t>()[0] = ++depth;
      if (depth == 3) {
        EXPECT_EQ(scratch.names(), (Names{"a.partial", "a.partial1", "a.partial2"}));
        return;
      }
      checkpoint.save(path);
    };
    checkpoint.add_entries("depth", [&] {
      return std::vector<CheckpointEntry>{
          {.info = {"", DType::Int32}, .get = get, .set = [](ConstView) {}}};
    });
    checkpoint.save(path);
  });
  EXPECT_EQ(SafetensorsFile(path).read<std::int32_t>("depth").front(), 1);
  EXPECT_EQ(scratch.names(), Names{"a"});
}

TEST(Checkpoint, DamageInTheLastTensorChangesNothing) {
  const Scratch scratch;
  on_ranks(2, [&](Communicator& world) {
    Trainer(world, 5).checkpoint.save(scratch.path("a"));
    on_main(world, [&] {
      std::string bytes = read_file(scratch.path("a"));
      scratch.write("cut", bytes.substr(0, bytes.size() - 1));
      bytes.back() ^= 1;
      scratch.write("altered", bytes);
    });
    Trainer trainer(world, 1);
    expect_error(ErrorKind::BadData, {"cut short"},
                 [&] { trainer.checkpoint.load(scratch.path("cut")); });
    expect_error(ErrorKind::BadData, {"\"matrix\"", "checksum"},
                 [&] { trainer.checkpoint.load(scratch.path("altered")); });
    EXPECT_TRUE(trainer == Trainer(world, 1));
  });
}

/// Expects a small save to work, and a large one to fail on every rank and keep the first.
void expect_no_room(const Communicator& world, const Scratch& scratch, std::string_view cause) {
  Trainer(world, 1).checkpoint.save(scratch.path("a"));
  Trainer large(world, 2, 100'000);
  Sharded sharded{world, 1};
  large.checkpoint.add("sharded", sharded);
  expect_error(ErrorKind::Io, {scratch.path("a"), cause},
               [&] { large.checkpoint.save(scratch.path("a")); });
  Trainer loaded(world, 3);
  loaded.checkpoint.load(scratch.path("a"));
  EXPECT_TRUE(loaded == Trainer(world, 1));
  on_main(world, [&] { EXPECT_EQ(scratch.names(), Names{"a"}); });
}

TEST(Checkpoint, WriteErrorReachesEveryRankAndKeepsTheOldFile) {
  const Scratch scratch;
  on_ranks(3, [&](Communicator& world) {
    const rlimit limit = {.rlim_cur = 300'000, .rlim_max = 300'000};
    ASSERT_EQ(::setrlimit(RLIMIT_FSIZE, &limit), 0);
    expect_no_room(world, scratch, "File too large");
  });
}

TEST(Checkpoint, FullDiskReachesEveryRankAndKeepsTheOldFile) {
  const Scratch scratch;
  // The tiny disk exists only in this process's own mount namespace.
  if (::unshare(CLONE_NEWNS) != 0 || ::mount("", "/", "", MS_REC | MS_PRIVATE, nullptr) != 0 ||
      ::mount("tmpfs", scratch.path().c_str(), "tmpfs", 0, "size=64k") != 0) {
    GTEST_SKIP() << "mounting a tiny file system needs root";
  }
  on_ranks(2, [&](Communicator& world) { expect_no_room(world, scratch, "No space left"); });
  ::umount(scratch.path().c_str());
}

TEST(Checkpoint, KillAtAnyMomentLeavesAWholeFile) {
  const Scratch scratch;
  constexpr std::size_t kSize = 100'000;
  for (int round = 0; round < 20; ++round) {
    const std::string started = scratch.path("started");
    const pid_t child = ::fork();
    if (child == 0) {
      const Communicator world = init();
      const std::array<Trainer, 2> versions = {{{world, 1, kSize}, {world, 2, kSize}}};
      versions[0].checkpoint.save(scratch.path("a"));
      scratch.write("started", "");
      for (int turn = 1;; turn ^= 1) versions[turn].checkpoint.save(scratch.path("a"));
    }
    EXPECT_TRUE(eventually([&] { return ::unlink(started.c_str()) == 0; }));
    std::this_thread::sleep_for(std::chrono::microseconds(round * 370));
    ::kill(child, SIGKILL);
    ::waitpid(child, nullptr, 0);

    const SafetensorsFile file(scratch.path("a"));
    file.verify();
    EXPECT_EQ(file.read<float>("weights").front(), file.read<std::int64_t>("step").front() * 0.5F);
    EXPECT_LE(scratch.names().size(), 2U) << "leftovers must not pile up";
  }
}

TEST(Checkpoint, CanRefuseValuesThatAreNotFinite) {
  const Scratch scratch;
  on_ranks(2, [&](Communicator& world) {
    Trainer trainer(world, 1);
    trainer.checkpoint.save(scratch.path("a"), {.require_finite = true});
    trainer.matrix.back() = NAN;
    expect_error(ErrorKind::InvalidState, {"\"matrix\" is not finite"},
                 [&] { trainer.checkpoint.save(scratch.path("a"), {.require_finite = true}); });
    trainer.checkpoint.load(scratch.path("a"));
    EXPECT_TRUE(trainer == Trainer(world, 1));
  });
}

TEST(Checkpoint, SavingFromRankZeroAloneIsAnError) {
  const Scratch scratch;
  for (const bool inside_on_main : {false, true}) {
    on_ranks(3, [&](Communicator& world) {
      const Trainer trainer(world, 1);
      const auto save = [&] { trainer.checkpoint.save(scratch.path("a")); };
      expect_error(ErrorKind::Mismatch, {world.is_main() ? "Every rank must save" : "disagree"},
                   [&] {
                     if (inside_on_main) on_main(world, save);
                     if (world.is_main()) save();
                     world.barrier();
                   });
    });
  }
  EXPECT_EQ(scratch.names(), Names{});
}

TEST(Checkpoint, RanksMustAddTheSameThings) {
  const Scratch scratch;
  on_ranks(3, [&](Communicator& world) {
    Trainer trainer(world, 1);
    double best = 0;
    if (world.rank() == 1) trainer.checkpoint.add("best", best);
    const Error error = expect_error(ErrorKind::Mismatch, {"best float64[]: only on rank 1"},
                                     [&] { trainer.checkpoint.save(scratch.path("a")); });
    EXPECT_EQ(error.ranks(), std::vector{1});
    trainer.checkpoint.add("step", best);
    expect_error(ErrorKind::InvalidArgument, {"two things named \"step\""},
                 [&] { trainer.checkpoint.save(scratch.path("a")); });
  });
}

}  // namespace
}  // namespace tutti::test
