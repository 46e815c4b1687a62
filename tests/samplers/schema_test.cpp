// Reading later data as a training set was read, and parting a training set.
#include <array>
#include <numeric>

#include <gmock/gmock.h>

#include "tests/samplers/contents.h"
#include "tests/support/errors.h"
#include "tests/support/scratch.h"

namespace tutti::test {
namespace {

using testing::ElementsAre;

std::vector<float> features_in(const Dataset& data) {
  std::vector<std::size_t> indices(data.size());
  std::iota(indices.begin(), indices.end(), 0);
  std::vector<float> features(data.size() * data.fields()[0].shape[0]);
  data.get_batch(indices, std::array<View, 1>{features});
  return features;
}

class Schemas : public testing::Test {
 protected:
  DataSplits read(const std::string& text, const ReadOptions& options) const {
    return read_data(scratch.write("a.csv", text), options);
  }

  std::vector<float> unlabelled(const std::string& text, const ReadOptions& options) const {
    return features_in(*read_unlabelled(world, scratch.write("b.csv", text), options).rows);
  }

  Scratch scratch;
  Communicator world = init();
  /// The means are 2 and 20, and the deviations 1 and 10.
  const DataSchema named =
      read("kind,a,b\nelm,1,10\nfig,3,30\n", {.label = "1", .standardize = true}).train.schema();
  const DataSchema plain = read("1,10,elm\n3,30,fig\n", {}).train.schema();
};

TEST_F(Schemas, LaterDataTakesTheClassesColumnsAndStatistics) {
  const LabelledData later = read("b,note,kind,a\n40,7,fig,5\n", {.schema = named}).train;
  EXPECT_THAT(Contents(later).features, ElementsAre(3, 2));
  EXPECT_THAT(Contents(later).labels, ElementsAre(1));
  EXPECT_THAT(later.classes(), ElementsAre("elm", "fig"));
  EXPECT_THAT(Contents(read("5,40,fig\n", {.standardize = true, .schema = plain}).train).features,
              ElementsAre(5, 40));
}

TEST_F(Schemas, LabelsWithoutANameAreWhereTheTrainingSetHadThem) {
  const DataSchema schema =
      read("9,1,5,0\n8,0,6,1\n", {.label = "2", .ignore = {"1"}}).train.schema();
  const auto labels = [&](const std::string& text, ReadOptions options) {
    options.schema = schema;
    return Contents(read(text, options).train).labels;
  };
  EXPECT_THAT(labels("1,5,0\n", {}), ElementsAre(1));
  EXPECT_THAT(labels("7,1,5,0\n", {.ignore = {"1"}}), ElementsAre(1));
  EXPECT_THAT(labels("1,5,0\n", {.label = "3"}), ElementsAre(0));
  EXPECT_THAT(unlabelled("1,5,0\n", {.schema = schema}), ElementsAre(5, 0));
}

TEST_F(Schemas, DataThatDoesNotFitIsRefused) {
  const auto refuses = [&](const std::string& text, std::string_view cause, DataSchema schema) {
    expect_error(ErrorKind::BadData, {cause}, [&] { read(text, {.schema = std::move(schema)}); });
  };
  refuses("a,b,kind\n1,2,oak\n", "\"oak\" is not among", named);
  refuses("a,c,kind\n1,2,elm\n", "lacks the training set's column \"b\"", named);
  refuses("elm,1,2,3\n", "3 features", named);
  DataSchema images = plain;
  images.from_bytes = true;
  refuses("0,255,elm\n", "divided by 255", images);
  EXPECT_EQ(read("1,0.5,elm\n", {.schema = images}).train.size(), 1U);

  DataSchema faulty = named;
  faulty.deviation = {1, 0};
  expect_error(ErrorKind::InvalidArgument, {"deviation 0"},
               [&] { read("1,2,elm\n", {.schema = faulty}); });
  faulty.deviation = {1};
  expect_error(ErrorKind::InvalidArgument, {"1 deviations"},
               [&] { read("1,2,elm\n", {.schema = faulty}); });
}

TEST_F(Schemas, RowsWithoutLabels) {
  for (const char* text : {"5,40\n2,20\n", "a,b\n5,40\n2,20\n", "B;id;A\n40;x;5,0\n20;y;2\n",
                           "a,b,kind\n5,40,\n2,20,?\n", "fig,5,40\n?,2,20\n",
                           ",a,b\n0,5,40\n1,2,20\n", "a,b\ncm,kg\n5,40\n2,20\n"}) {
    EXPECT_THAT(unlabelled(text, {.schema = named}), ElementsAre(3, 2, 0, 0)) << text;
  }
  // The number counts the training set's columns, whose first held the labels.
  EXPECT_THAT(unlabelled("7,5,40\n", {.label = "1", .ignore = {"2"}, .schema = plain}),
              ElementsAre(5, 40));
  EXPECT_THAT(unlabelled("id,p,q\n7,5,40\n", {.ignore = {"id", "absent"}, .schema = plain}),
              ElementsAre(5, 40));
  const DataSchema years = read("2023,2024,kind\n1,2,a\n", {.label = "kind"}).train.schema();
  EXPECT_THAT(unlabelled("2024,2023\n1,2\n", {.schema = years}), ElementsAre(2, 1));
  const DataSchema single = read("x,kind\n1,a\n", {}).train.schema();
  EXPECT_THAT(unlabelled("x\n1.5\n2\n", {.schema = single}), ElementsAre(1.5, 2));

  const auto refuses = [&](const std::string& text, std::string_view cause) {
    expect_error(ErrorKind::BadData, {cause}, [&] { unlabelled(text, {.schema = named}); });
  };
  refuses("7,5,40\n", "one column more");
  refuses("1,2,3,4\n", "4 features");
  refuses("a,kind\n1,fig\n", "lacks the training set's column \"b\"");
  refuses("a,b\n1,\n2,3\n", "line 2, column 2");
  expect_error(ErrorKind::InvalidArgument, {"schema"}, [&] { unlabelled("1,2\n", {}); });
}

TEST_F(Schemas, StatisticsFromSomeRowsAlone) {
  DataSplits data = read("1000,a\n1,a\n3,b\n", {.test_data = scratch.write("b.csv", "4,a\n")});
  const LabelledData before = data.train;
  data.standardize_by(std::vector<std::size_t>{1, 2});
  EXPECT_THAT(Contents(data.train).features, ElementsAre(998, -1, 1));
  EXPECT_THAT(Contents(*data.test).features, ElementsAre(2));
  EXPECT_THAT(Contents(before).features, ElementsAre(1000, 1, 3));
  expect_error(ErrorKind::InvalidArgument, {"no sample 3 of 3"},
               [&] { data.standardize_by(std::vector<std::size_t>{3}); });
}

TEST_F(Schemas, ASubsetHasTheSamplesAtItsIndices) {
  const LabelledData all = read("10,0\n11,1\n12,2\n", {}).train;
  const Subset some(all, {2, 0});
  ASSERT_EQ(some.size(), 2U);
  std::vector<float> features(2);
  std::vector<std::int64_t> labels(2);
  some.get_batch(std::vector<std::size_t>{0, 1}, std::vector<View>{features, labels});
  EXPECT_THAT(features, ElementsAre(12, 10));
  EXPECT_THAT(labels, ElementsAre(2, 0));
  const std::vector<View> sample = {View(features).slice(0, 1), View(labels).slice(0, 1)};
  some.get(1, sample);
  EXPECT_EQ(features[0], 10);
  expect_error(ErrorKind::InvalidArgument, {"no sample 2 of 2"}, [&] { some.get(2, sample); });
  expect_error(ErrorKind::InvalidArgument, {"sample 3 of 3"}, [&] { const Subset bad(all, {3}); });
}

}  // namespace
}  // namespace tutti::test
