#include <gmock/gmock.h>

#include "tests/samplers/contents.h"
#include "tests/support/errors.h"
#include "tests/support/scratch.h"

namespace tutti::test {
namespace {

using Classes = std::vector<std::string>;
using Floats = std::vector<float>;
using Numbers = std::vector<std::int64_t>;

const std::string kHeader = "width,height,kind\n";
const std::string kRows = "1.5,-2,pear\n1234.25,0.125,caf\u00E9\n3,4e2,pear\n";

std::string replace(std::string text, std::string_view from, std::string_view to) {
  for (std::size_t at = 0; (at = text.find(from, at)) != text.npos; at += to.size()) {
    text.replace(at, from.size(), to);
  }
  return text;
}

std::string latin_1(const std::string& text) { return replace(text, "\u00E9", "\xE9"); }

std::string widen(const std::string& text, std::size_t zeros_before, std::size_t zeros_after) {
  std::string wide;
  for (const char letter : latin_1(text)) {
    wide.append(zeros_before, '\0').append(1, letter).append(zeros_after, '\0');
  }
  return wide;
}

class Tables : public testing::Test {
 protected:
  DataSplits read(const std::string& text, const ReadOptions& options = {}) const {
    return read_data(scratch.write("a.csv", text), options);
  }

  void expect_clean(const std::string& text, const ReadOptions& options = {}) const {
    SCOPED_TRACE(text);
    try {
      const LabelledData data = read(text, options).train;
      EXPECT_EQ(Contents(data).features, (Floats{1.5, -2, 1234.25, 0.125, 3, 400}));
      EXPECT_EQ(Contents(data).labels, (Numbers{1, 0, 1}));
      EXPECT_EQ(data.classes(), (Classes{"caf\u00E9", "pear"}));
    } catch (const Error& error) {
      ADD_FAILURE() << error.what();
    }
  }

  void expect_refused(const std::string& text, std::string_view cause,
                      const ReadOptions& options = {}) const {
    SCOPED_TRACE(text);
    expect_error(ErrorKind::BadData, {scratch.path(), cause}, [&] { read(text, options); });
  }

  Scratch scratch;
  const std::string clean = kHeader + kRows;
};

TEST_F(Tables, AnyEncodingAndLineEnd) {
  expect_clean(clean);
  expect_clean("\xEF\xBB\xBF" + kRows);
  expect_clean(latin_1(clean));
  expect_clean("\xFF\xFE" + widen(replace(clean, "\n", "\r\n"), 0, 1));
  expect_clean("\xFE\xFF" + widen(clean, 1, 0));
  expect_clean(widen(clean, 0, 1));
  expect_clean(widen(clean, 1, 0));
  expect_clean(std::string("\xFF\xFE\0\0", 4) + widen(clean, 0, 3));
  for (const char* end : {"\r\n", "\r", "\r\r\n", "\n\n", "\n,,\n", " \n \n", ",\n", ",,\r\n"}) {
    expect_clean(replace(clean, "\n", end));
  }
  expect_clean(clean.substr(0, clean.size() - 1));
  expect_clean(clean + "\x1A");
}

TEST_F(Tables, AGuessedEncodingIsNoted) {
  const auto notes_of = [&](const std::string& text, const ReadOptions& options = {}) {
    return testing::PrintToString(read(text, options).notes);
  };
  using testing::HasSubstr;
  EXPECT_THAT(notes_of(latin_1(clean)), HasSubstr("Windows-1252, since line 3 is not UTF-8"));
  EXPECT_THAT(notes_of("\xFE\xFF" + widen(clean, 1, 0)), HasSubstr("UTF-16BE, since it begins"));
  EXPECT_THAT(notes_of(widen(clean, 0, 1)), HasSubstr("UTF-16LE, since every other byte"));
  EXPECT_THAT(notes_of(clean), testing::Not(HasSubstr("read as")));
  EXPECT_THAT(notes_of(latin_1(clean), {.encoding = "Latin1"}), testing::Not(HasSubstr("read as")));
  expect_error(ErrorKind::InvalidArgument, {"has no column", "read as Windows-1252", "encoding"},
               [&] { read("size,\x97\x9C\n1,a\n2,b\n", {.label = "\u68A8"}); });
}

TEST_F(Tables, AGuessedEncodingRefusesNoBytes) {
  const auto classes_of = [&](const std::string& text) { return read(text).train.classes(); };
  EXPECT_EQ(classes_of("1,a\x81\n2,a\x9D\n3,\x80\n"), (Classes{"a\u0081", "a\u009D", "\u20AC"}));
  // Beyond U+10FFFF, a surrogate, and a character that the file's end cuts short.
  EXPECT_EQ(classes_of("1,a\n2,\xF4\x91\xA9\xA9\n").back(), "\u00F4\u2018\u00A9\u00A9");
  EXPECT_EQ(classes_of("1,a\n2,\xED\xA9\xA9\n").back(), "\u00ED\u00A9\u00A9");
  EXPECT_EQ(classes_of("1,a\n2,\xC3").back(), "\u00C3");
  expect_clean("\xEF\xBB\xBF" + latin_1(kRows));

  const std::string start = "\xFF\xFE" + widen("1,a\n2,b", 0, 1);
  EXPECT_EQ(classes_of(start + "\x3C\xD8\x50\xDF").back(), "b\U0001F350");
  EXPECT_EQ(classes_of(start + "\x3C\xD8" + widen("c\n", 0, 1)).back(),
            "b\uFFFD" + std::string("c"));
  EXPECT_EQ(classes_of(start + "\x3C\xD8").back(), "b\uFFFD");
  EXPECT_EQ(classes_of(start + "\n").back(), "b");
}

TEST_F(Tables, AStatedEncodingIsTakenAtItsWord) {
  expect_clean("\xEF\xBB\xBF" + clean, {.encoding = "utf-8"});
  expect_clean(replace(clean, "\u00E9", "\x8E"), {.encoding = "Macintosh"});
  expect_clean("\xFF\xFE" + widen(clean, 0, 1), {.encoding = "UTF-16LE"});
  expect_clean(widen(clean, 3, 0), {.encoding = "UTF-32BE"});
  const auto last_class = [&](const std::string& text, const std::string& encoding) {
    return read(text, {.encoding = encoding}).train.classes().back();
  };
  std::string longer_than_a_piece;
  while (longer_than_a_piece.size() < 300'000) longer_than_a_piece += "1,a\n2,\x97\x9C\n";
  EXPECT_EQ(read(longer_than_a_piece, {.encoding = "Shift_JIS"}).train.classes(),
            (Classes{"a", "\u68A8"}));
  // Its decoder holds each letter back, in case an accent follows.
  EXPECT_EQ(last_class("1,a\n2,pho", "Windows-1258"), "pho");

  expect_refused(latin_1(clean), "line 3: this is not UTF-8", {.encoding = "UTF-8"});
  expect_refused(widen(clean, 0, 1) + "x", "line 5: this is not UTF-16LE",
                 {.encoding = "UTF-16LE"});
  expect_error(ErrorKind::InvalidArgument, {"no encoding \"morse\"", "iconv -l"},
               [&] { read(clean, {.encoding = "morse"}); });
}

TEST_F(Tables, AnySeparatorAndDecimalMark) {
  for (const std::string& text : {clean, kRows}) {
    for (const char* separator : {"\t", ";", "|", " ", "   ", " , ", ",\t", "\u00A0,"}) {
      expect_clean(replace(text, ",", separator));
    }
    expect_clean(replace(replace(text, ",", ";"), ".", ","));
    expect_clean(replace(replace(text, ",", "\t"), ".", ","));
  }
  expect_clean("sep=;\n" + replace(clean, ",", ";"));
  expect_clean("\"1,5\",-2,pear\n\"1234,25\",\"0,125\",caf\u00E9\n3,400,pear\n");
  expect_clean("+1,5;\u22122;pear\n1.234,25;,125;caf\u00E9\n3,0;4,0E+02;pear\n");
  expect_clean("1.5,-2,pear\n\"1,234.25\",.125,caf\u00E9\n3.,400,pear\n");
}

TEST_F(Tables, NumbersThatReadBothWaysAreNotGuessed) {
  const std::string text = "a\tb\n1,250\t0\n7\t1\n";
  expect_refused(text, "line 2, column 1 (\"a\"): \"1,250\" could");
  EXPECT_EQ(Contents(read(text, {.decimal = DecimalMark::Point}).train).features,
            (Floats{1250, 7}));
  EXPECT_EQ(Contents(read(text, {.decimal = DecimalMark::Comma}).train).features,
            (Floats{1.25, 7}));
  EXPECT_EQ(Contents(read("1,250;0\n7;1\n").train).features, (Floats{1.25, 7}));
  EXPECT_EQ(Contents(read("1.250;0\n0,5;1\n").train).features, (Floats{1250, 0.5}));
  expect_refused("1.250;0\n7;1\n", "decimal option");
  expect_refused("1.250,0\n\"7,500\",1\n", "different marks");
  expect_refused("1,5;0\n2.5;1\n", "line 2, column 1: \"2.5\" is not a number where");
}

TEST_F(Tables, QuotesTitlesAndOtherSurroundings) {
  expect_clean("\"wi,d\"\"th\",\"two\nlines\", \"kind\" \n" + replace(kRows, "pear", "\" pear\""));
  expect_clean(replace(clean, "pear", "'pear'"));
  for (const char* title : {"Fruit\n", "Fruit, 2024\n\n", "Fruit,,\nRows:,3,\n,,\n", "# 1,2,3\n",
                            "Fruit; picked, weighed, dried, and sold\n", "\"Fruit\n"}) {
    expect_clean(title + clean);
    expect_clean(title + clean, {.label = "kind"});
  }
  expect_clean("Fruit\n\n" + kRows);
  expect_clean("# " + clean, {.label = "kind"});
  expect_clean(kHeader + "cm,cm,name\n" + kRows);
  expect_clean(replace(clean, "3,4e2", "# a comment\n" + kHeader + "3,4e2"));
  expect_clean("," + replace(clean, "\n", "\n,"));
  expect_clean("0,1,kind\n" + kRows);
  expect_clean("2023,2024,kind\n" + kRows, {.label = "kind"});
  expect_clean(",width,height,kind\n0,1.5,-2,pear\n1,1234.25,0.125,caf\u00E9\n2,3,400,pear\n");
  EXPECT_EQ(
      read("Fruit\n" + clean).notes.front(),
      scratch.path("a.csv") +
          ": the labels are in column 3 (\"kind\"), the header is line 2, line 1 is skipped.");
}

TEST_F(Tables, TheLabelsColumnByNameOrNumber) {
  const std::string rows = "pear,1.5,-2\ncaf\u00E9,1234.25,0.125\npear,3,400\n";
  for (const char* label : {"kind", "KIND", "1", "-3"}) {
    expect_clean("kind,width,height\n" + rows, {.label = label});
  }
  expect_clean(rows, {.label = "1"});
  expect_refused("kind,width,height\n" + rows,
                 "line 2, column 1 (\"kind\"): \"pear\" is not a number");
  for (const char* label : {"colour", "0", "4"}) {
    expect_error(ErrorKind::InvalidArgument, {"from 1 to 3", "\"width\", \"height\", \"kind\""},
                 [&] { read(clean, {.label = label}); });
  }
}

TEST_F(Tables, ColumnsToIgnore) {
  const std::string text =
      "id,width,height,kind,remarks\n7,1.5,-2,pear,\n8,1234.25,0.125,caf\u00E9,hot\n9,3,400,pear,"
      "\n";
  expect_clean(text, {.ignore = {"1", "remarks"}});
  EXPECT_EQ(
      read(text, {.ignore = {"remarks"}}).notes.at(1),
      scratch.path("a.csv") + ": \"id\" is used as a feature. The ignore option leaves it out.");
  expect_error(ErrorKind::InvalidArgument, {"no column \"x\" to ignore"},
               [&] { read(text, {.ignore = {"x"}}); });
}

TEST_F(Tables, LabelsThatLookMisspeltAreNoted) {
  const std::string path = scratch.path("a.csv");
  const std::vector<std::string> notes = read("1,fig\n2,Fig\n3,fig\n4,fig.\n").notes;
  ASSERT_EQ(notes.size(), 4U);
  EXPECT_EQ(
      notes[1],
      path +
          R"(, line 2, column 2: the label "Fig" is another class than "fig", though only their case differs.)");
  EXPECT_EQ(notes[2], path + R"(, line 4, column 2: the label "fig." occurs only once.)");
  EXPECT_EQ(notes[3], R"(The classes, numbered from 0, are "Fig", "fig", "fig.".)");
}

TEST_F(Tables, NumbersAsLabels) {
  const auto labels = [&](const std::string& text) { return Contents(read(text).train).labels; };
  EXPECT_EQ(labels("5,3\n6,1.0\n7,1\n"), (Numbers{3, 1, 1}));
  EXPECT_EQ(labels("5,1\n6,-1\n7,+1\n"), (Numbers{1, 0, 1}));
  EXPECT_EQ(labels("5,4000000000\n6,90210\n"), (Numbers{1, 0}));
  EXPECT_EQ(labels("0,1,2,3\n0,0,0,1\n1,1,1,0\n"), (Numbers{1, 0}));
  EXPECT_EQ(labels("0,1,yes\n1,1,no\n1,0,yes\n"), (Numbers{1, 0, 1}));
  expect_refused("5,1\n6,0.25\n", "line 2, column 2: the label 0.25");
  expect_refused("5,1\n6,0\n7,one\n", "line 3, column 2: the label \"one\" is not a number");
  std::string many;
  for (int row = 0; row <= 65536; ++row) many += "1," + std::to_string(row) + '\n';
  expect_error(ErrorKind::BadData, {"line 65537", "different labels"}, [&] { read(many); });
}

TEST_F(Tables, AFaultGivesFileLineAndColumn) {
  const std::vector<std::pair<std::string, std::string>> faults = {
      {"1,,pear", "column 2"},     {",1,pear", "column 1"},     {"1,2,", "column 3"},
      {"1,abc,pear", "column 2"},  {"abc,2,pear", "column 1"},  {"1,NA,pear", "column 2"},
      {"1,nan,pear", "column 2"},  {"1e39,1,pear", "column 1"}, {"1,2,?", "column 3"},
      {"1,2", "column 3"},         {"1,2,pear,4", "column 4"},  {"7", "column 2"},
      {"1 kg,2,pear", "column 1"}, {"1,2,\"pear", "column 3"},  {"4,5,Total", "column 3"}};
  for (const auto& [row, column] : faults) {
    const std::string rows = (row + '\n').append(kRows);
    expect_refused(rows, "a.csv, line 1, " + column);
    expect_refused(kHeader + rows, "a.csv, line 2, " + column);
    expect_refused(replace("\"two\nlines\"\n" + clean + '\n' + row, "\n", "\r\n"),
                   "a.csv, line 8, " + column);
  }
  expect_refused(kHeader + "abc,def,pear\n" + kRows, "line 2, column 1");
  expect_refused("width,kind\n" + kRows, "line 1, column 3");
  expect_refused("a,b,kind\nx,y,z\nx,y,z\nx,y,z\nx,y,z\n", "line 2, column 1");
  expect_refused(kHeader, "no rows");
  expect_refused("", "no table");
  expect_refused("1\n2\n", "no table");
  expect_refused(std::string("\x89PNG\0\1\2\3", 8), "neither text");
}

TEST_F(Tables, TheTestSetFollowsTheTrainingSet) {
  const auto with_test = [&](const std::string& text, bool standardize = false) {
    return read("a,b,c,kind\n1,10,5,x\n3,30,5,y\n",
                {.test_data = scratch.write("b.csv", text), .standardize = standardize})
        .test.value();
  };
  const Contents reordered(with_test("kind;c;b;a\ny;6;40;4\n"));
  EXPECT_EQ(reordered.features, (Floats{4, 40, 6}));
  EXPECT_EQ(reordered.labels, Numbers{1});
  EXPECT_EQ(Contents(with_test("4,0,6,x\n", true)).features, (Floats{2, -2, 1}));
  const auto refuses = [&](const std::string& text, std::string_view cause) {
    expect_error(ErrorKind::BadData, {"b.csv", cause}, [&] { with_test(text); });
  };
  refuses("1,2,3,x\n1,2,3,z\n", "line 2, column 4: the label \"z\"");
  refuses("1,2,x\n", "2 features");
  refuses("a,b,d,kind\n1,2,3,x\n", "lacks the training set's column \"c\"");
}

}  // namespace
}  // namespace tutti::test
