#include <algorithm>
#include <cmath>

#include "tests/samplers/contents.h"
#include "tests/support/errors.h"
#include "tests/support/paths.h"
#include "tests/support/ranks.h"
#include "tests/support/scratch.h"

namespace tutti::test {
namespace {

using namespace std::string_literals;
using Classes = std::vector<std::string>;
using Numbers = std::vector<std::int64_t>;

const Numbers kLabels = {2, 0, 1, 0};

std::string array(const std::string& name) { return data_path("arrays/" + name); }

/// What the arrays of tests/data hold.
std::vector<float> counting(float divisor = 1) {
  std::vector<float> values(24);
  for (int index = 0; index < 24; ++index) values[index] = static_cast<float>(index) / divisor;
  return values;
}

std::string idx(char type, const std::vector<std::uint32_t>& shape, const std::string& data) {
  std::string bytes = {0, 0, type, static_cast<char>(shape.size())};
  for (const std::uint32_t length : shape) {
    for (const int shift : {24, 16, 8, 0}) bytes += static_cast<char>(length >> shift);
  }
  return bytes + data;
}

std::string npy(const std::string& header, const std::string& data = "") {
  return "\x93NUMPY\1\0"s + static_cast<char>(header.size()) + '\0' + header + data;
}

TEST(Npy, ReadsEveryTypeAndOrder) {
  for (const std::string name :
       {"i1.npy", "i2.npy", "i4.npy", "i8.npy", "u1.npy", "u2.npy", "u4.npy", "u8.npy", "f2.npy",
        "f4.npy", "f8.npy", "u1_fortran.npy", "f4_fortran.npy", "f8_big_endian.npy",
        "f4_version_3.npy", "f4.npy.gz"}) {
    const Contents got(read_data(array(name), {.label = array("numbers.npy")}).train);
    EXPECT_EQ(got.features, counting(name.starts_with("u1") ? 255 : 1)) << name;
    EXPECT_EQ(got.labels, kLabels);
  }
  const Contents flags(read_data(array("bool.npy"), {.label = array("numbers.npy")}).train);
  for (int index = 0; index < 24; ++index) EXPECT_EQ(flags.features[index], index % 3 == 0);
}

TEST(Npy, LabelsOfTextAreDecodedAsTablesAre) {
  const Scratch scratch;
  const auto read = [&](const std::string& type, const std::string& data,
                        const std::string& encoding = "") {
    const std::string header = "{'descr': '" + type + "', 'fortran_order': False, 'shape': (4,)}";
    return read_data(array("f4.npy"),
                     {.label = scratch.write("y.npy", npy(header, data)), .encoding = encoding});
  };
  const std::string bytes = "a\0\xE9t\xE9ta\0"s;
  const DataSplits guessed = read("|S2", bytes);
  EXPECT_EQ(guessed.train.classes(), (Classes{"a", "\u00E9t"}));
  EXPECT_NE(guessed.notes.at(0).find("Windows-1252, since line 2"), std::string::npos);
  EXPECT_EQ(read("|S2", bytes, "ISO-8859-7").train.classes(), (Classes{"a", "\u03B9t"}));
  expect_error(ErrorKind::BadData, {"y.npy, line 2: this is not UTF-8"},
               [&] { read("|S2", bytes, "UTF-8"); });
  EXPECT_EQ(read(">U1", "\0\0\0a\0\1\xF3\x50\0\0\xD8\0\0\0\0a"s, "Latin1").train.classes(),
            (Classes{"a", "\uFFFD", "\U0001F350"}));
}

TEST(Npy, ALabelThatIsNotUtf8LeavesTheOthersAsTheyAre) {
  const Scratch scratch;
  const auto labels = [&](const std::string& name, const std::string& data) {
    return scratch.write(name,
                         npy("{'descr': '|S2', 'fortran_order': False, 'shape': (4,)}", data));
  };
  const DataSplits data =
      read_data(array("f4.npy"), {.label = labels("train.npy", "\u00E9t\xC3\xE9\0\u00E9"s),
                                  .test_data = array("f4.npy"),
                                  .test_label = labels("test.npy", "\u00E9\u00E9\u00E9\u00E9")});
  EXPECT_EQ(data.train.classes(), (Classes{"t\u00C3", "\u00E9"}));
  EXPECT_EQ(Contents(data.train).labels, (Numbers{1, 0, 1, 1}));
  EXPECT_EQ(Contents(data.test.value()).labels, (Numbers{1, 1, 1, 1}));
  EXPECT_EQ(std::ranges::count_if(data.notes,
                                  [](const std::string& note) {
                                    return note.find("Windows-1252") != std::string::npos;
                                  }),
            1);
}

TEST(Npy, ReadsEveryFormOfLabels) {
  for (const std::string name : {"numbers_column", "one_hot", "names", "names_bytes"}) {
    const LabelledData data = read_data(array("f4.npy"), {.label = array(name + ".npy")}).train;
    EXPECT_EQ(Contents(data).labels, kLabels) << name;
    EXPECT_EQ(data.classes(), (name.starts_with("names") ? Classes{"ant", "bee", "\u03B1"}
                                                         : Classes{"0", "1", "2"}));
  }
  const Contents table(read_data(array("table.npy")).train);
  EXPECT_EQ(table.features, counting());
  EXPECT_EQ(table.labels, kLabels);
  EXPECT_EQ(Contents(read_data(array("table.npy"), {.label = "2"}).train).labels,
            (Numbers{1, 7, 13, 19}));
}

TEST(Npy, PairsFilesByName) {
  const Scratch scratch;
  scratch.write("X_train.npy", read_file(array("f4.npy")));
  scratch.write("y_train.npy", read_file(array("numbers.npy")));
  scratch.write("X_test.npy", read_file(array("i2.npy")));
  scratch.write("y_test.npy", read_file(array("one_hot.npy")));
  for (const DataSplits& data :
       {read_data(scratch.path()),
        read_data(scratch.path("X_train.npy"), {.test_data = scratch.path("X_test.npy")}),
        read_data(array("f8.npy"), {.label = array("numbers.npy"),
                                    .test_data = array("i4.npy"),
                                    .test_label = array("numbers.npy")})}) {
    EXPECT_EQ(Contents(data.train).labels, kLabels);
    EXPECT_EQ(Contents(data.test.value()).features, counting());
  }
  scratch.write("more_train.npy", "");
  expect_error(ErrorKind::InvalidArgument, {"several", "more_train.npy"},
               [&] { read_data(scratch.path()); });
}

TEST(Npy, RefusesWithTheCause) {
  const Scratch scratch;
  const auto refuses = [&](const std::string& path, std::string_view cause) {
    expect_error(ErrorKind::BadData, {path, cause},
                 [&] { read_data(path, {.label = array("numbers.npy")}); });
  };
  const auto with_shape = [&](const std::string& shape, const std::string& data) {
    return scratch.write(
        "a", npy("{'shape': " + shape + ", 'descr': '|u1', 'fortran_order': False}", data));
  };
  refuses(array("objects.npy"), "pickled");
  refuses(array("records.npy"), "named fields");
  refuses(array("complex.npy"), "<c8");
  refuses(array("names.npy"), "must be numbers");
  refuses(array("nan.npy"), "row 2, column 5: nan");
  refuses(with_shape("(3, 1)", "abc"), "first dimension");
  refuses(with_shape("(4, 1000000000000)", "abc"), "only 3 follow");
  refuses(with_shape("(4294967296, 4294967296)", ""), "claims the shape");
  refuses(with_shape("(0, 5)", ""), "no samples");
  refuses(with_shape("(-4,)", ""), "no valid shape");
  refuses(with_shape("(4,)", "abcde"), "too long");
  refuses(scratch.write("a", "\x93NUMPY\2\0\xFF\xFF\xFF\xFF"s), "4294967295 bytes");
  refuses(scratch.write("a.npz", "PK\3\4"), "unzip");

  std::string gzipped = read_file(array("f4.npy.gz"));
  refuses(scratch.write("cut.gz", gzipped.substr(0, gzipped.size() - 3)), "cut short");
  gzipped[gzipped.size() - 6] ^= 1;
  refuses(scratch.write("altered.gz", gzipped), "damaged");

  expect_error(ErrorKind::InvalidArgument, {"(4, 2, 3)", "label option"},
               [] { read_data(array("f4.npy")); });
  expect_error(ErrorKind::BadData, {"divided by 255"}, [] {
    const std::string labels = array("numbers.npy");
    read_data(array("u1.npy"),
              {.label = labels, .test_data = array("f4.npy"), .test_label = labels});
  });
}

TEST(Idx, ReadsAFolderOnRankZeroForAllRanks) {
  const Scratch scratch;
  scratch.write("train-images-idx3-ubyte", idx(8, {2, 1, 2}, "\0\x33\xFF\x66"s));
  scratch.write("train-labels-idx1-ubyte", idx(8, {2}, "\3\1"));
  scratch.write("t10k-images.idx3-ubyte", idx(8, {1, 1, 2}, "\xFF\x33"));
  scratch.write("t10k-labels.idx1-ubyte", idx(0x0C, {1}, "\0\0\0\2"s));
  on_ranks(3, [&](Communicator& world) {
    const std::string path = world.is_main() ? scratch.path() : scratch.path("not/shared");
    const DataSplits data = read_data(world, path);
    EXPECT_EQ(Contents(data.train).features, (std::vector<float>{0, 0.2F, 1, 0.4F}));
    EXPECT_EQ(Contents(data.train).labels, (Numbers{3, 1}));
    EXPECT_EQ(Contents(data.test.value()).labels, Numbers{2});
    EXPECT_EQ(data.train.classes().size(), 4U);

    const Contents standardized(read_data(world, path, {.standardize = true}).test.value());
    EXPECT_FLOAT_EQ(standardized.features[0], 1);
    EXPECT_FLOAT_EQ(standardized.features[1], -1);
    expect_error(ErrorKind::Io, {"No such file"}, [&] { read_data(world, scratch.path("none")); });
  });
}

TEST(Idx, ReadsWiderTypesAndRefusesFalseSizes) {
  const Scratch scratch;
  const auto read = [&](const std::string& images) {
    return Contents(read_data(scratch.write("images-idx2", images)).train).features;
  };
  expect_error(ErrorKind::InvalidArgument, {"no file of labels"},
               [&] { read(idx(8, {1, 1}, "a")); });
  scratch.write("labels-idx1", idx(8, {1}, "\1"));
  EXPECT_EQ(read(idx(0x0B, {1, 2}, "\1\2\xFF\xFE")), (std::vector<float>{258, -2}));
  EXPECT_EQ(read(idx(0x0D, {1, 1}, "\xBF\xC0\0\0"s)), std::vector<float>{-1.5});
  expect_error(ErrorKind::BadData, {"only 1 follow"}, [&] { read(idx(8, {1, ~0U, 1000}, "a")); });
  expect_error(ErrorKind::BadData, {"claims"}, [&] { read(idx(8, {~0U, ~0U, ~0U}, "a")); });
  expect_error(ErrorKind::BadData, {"inside its header"}, [&] { read("\0\0\x08\3\0\0"s); });
}

TEST(LabelledData, ChecksWhatItIsGiven) {
  const std::vector<float> features = {1, 2, 3, 4};
  EXPECT_EQ(Contents(LabelledData(features, Numbers{1, 0}, 2)).features, features);
  expect_error(ErrorKind::InvalidArgument, {"label 2"},
               [&] { LabelledData(features, Numbers{2, 0}, 2); });
  expect_error(ErrorKind::InvalidArgument, {"3 labels"},
               [&] { LabelledData(features, Numbers{0, 0, 0}, 2); });
}

}  // namespace
}  // namespace tutti::test
