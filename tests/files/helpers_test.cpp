#include <fcntl.h>
#include <unistd.h>

#include <cmath>
#include <set>
#include <thread>

#include <tutti/helpers.h>

#include "tests/support/errors.h"
#include "tests/support/process.h"
#include "tests/support/ranks.h"
#include "tests/support/scratch.h"

namespace tutti::test {
namespace {

TEST(Helpers, ReduceScalarsMapsAndVotes) {
  for (const int size : {1, 3}) {
    on_ranks(size, [&](Communicator& world) {
      const double rank = world.rank();
      const double middle = (size - 1) / 2.0;
      const NamedValues values = {{"a", rank}, {"b", 10 - rank}};
      EXPECT_EQ(mean(world, rank), middle);
      EXPECT_EQ(all_reduce(world, values), (NamedValues{{"a", middle}, {"b", 10 - middle}}));
      EXPECT_EQ(all_reduce(world, values, Op::Max), (NamedValues{{"a", size - 1}, {"b", 10}}));
      EXPECT_TRUE(any(world, rank == size - 1));
      EXPECT_FALSE(any(world, false));
      EXPECT_TRUE(all(world, true));
      EXPECT_FALSE(all(world, rank != size - 1));
    });
  }
}

TEST(Helpers, MapsWithOtherNamesAreAnErrorThatListsThem) {
  on_ranks(3, [](Communicator& world) {
    const NamedValues values = {{"loss", 1}, {world.rank() == 1 ? "top5" : "top1", 2}};
    const Error error = expect_error(ErrorKind::Mismatch,
                                     {"\"top1\": only on ranks 0, 2", "\"top5\": only on rank 1"},
                                     [&] { all_reduce(world, values); });
    EXPECT_EQ(error.ranks(), std::vector{1});
    EXPECT_EQ(mean(world, 2), 2) << "the group stays usable";
  });
}

TEST(Helpers, MetricsWeighBySamples) {
  on_ranks(3, [](Communicator& world) {
    Metrics metrics(world);
    if (world.rank() == 0) metrics.add("loss", 1, 3);
    if (world.rank() == 0) metrics.add("loss", 2, 4);
    if (world.rank() == 1) metrics.add("loss", 13, 1);
    if (world.rank() == 1) metrics.add("rare", 5, 2);
    if (world.rank() == 2) metrics.add("loss", NAN, 0);
    EXPECT_EQ(metrics.compute(), (NamedValues{{"loss", 3}, {"rare", 5}}));
    EXPECT_EQ(metrics.compute().at("loss"), 3) << "computing changes nothing";
    metrics.reset();
    metrics.add("empty", 1, 0);
    const NamedValues after = metrics.compute();
    EXPECT_EQ(after.size(), 1U);
    EXPECT_TRUE(std::isnan(after.at("empty")));
  });
}

TEST(Helpers, OnMainOutlastsTheTimeout) {
  const Scratch scratch;
  on_ranks(2,
           [&](Communicator& world) {
             on_main(world, [&] {
               EXPECT_EQ(world.rank(), 0);
               std::this_thread::sleep_for(Seconds(5.5));
               scratch.write("done", "yes");
             });
             EXPECT_EQ(read_file(scratch.path("done")), "yes");
           },
           {.timeout = Seconds(5)});
}

TEST(Helpers, OnMainThrowsEverywhere) {
  on_ranks(3, [](Communicator& world) {
    const auto fails = [&] { on_main(world, [] { throw std::out_of_range("no such page"); }); };
    if (world.is_main()) {
      EXPECT_THROW(fails(), std::out_of_range);
    } else {
      EXPECT_EQ(expect_error(ErrorKind::Aborted, {"no such page"}, fails).ranks(), std::vector{0});
    }
    expect_error(ErrorKind::Io, {"no disk"},
                 [&] { on_main(world, [] { throw Error(ErrorKind::Io, "no disk"); }); });
    EXPECT_TRUE(all(world, true));
  });
}

TEST(Helpers, ErrorsInASubgroupNumberRanksAsTheWholeJobDoes) {
  on_ranks(4, [](Communicator& world) {
    const Communicator half = world.split(world.rank() / 2);
    const Error error = expect_error(ErrorKind::Io, {half.is_main() ? "no disk" : "on rank"}, [&] {
      on_main(half, [] { throw Error(ErrorKind::Io, "no disk"); });
    });
    EXPECT_TRUE(half.is_main() || error.ranks() == std::vector{world.rank() - 1});
  });
}

TEST(Helpers, LoggerNamesRanksAndCanKeepToTheMainOne) {
  const Scratch scratch;
  const int file = ::open(scratch.write("log", "").c_str(), O_WRONLY | O_APPEND);
  on_ranks(2, [&](Communicator& world) {
    const Logger everyone(world, {.descriptor = file});
    everyone.debug("hidden");
    everyone.info("two\nlines");
    const Logger main(world, {.main_only = true, .level = LogLevel::Debug, .descriptor = file});
    main.debug("detail");
    main.info("once");
    if (world.rank() == 1) main.warning("still shown");
  });
  ::close(file);
  const std::vector<std::string> lines = lines_of(read_file(scratch.path("log")));
  EXPECT_EQ(std::multiset(lines.begin(), lines.end()),
            (std::multiset<std::string>{"[rank 0] two", "[rank 0] lines", "[rank 1] two",
                                        "[rank 1] lines", "debug: detail", "once",
                                        "[rank 1] warning: still shown"}));
}

TEST(Helpers, DescribeTheJob) {
  on_ranks(3,
           [](Communicator& world) {
             const std::string text = describe(world);
             EXPECT_TRUE(text.starts_with("3 ranks on 1 host, backend tcp, ")) << text;
             EXPECT_NE(text.find("launcher spawn"), text.npos) << text;
           },
           {.backend = "tcp"});
}

}  // namespace
}  // namespace tutti::test
