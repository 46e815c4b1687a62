// Tables that could be read in more than one way, and what the reader says of its choice.
#include <fmt/core.h>
#include <gmock/gmock.h>

#include "tests/samplers/contents.h"
#include "tests/support/errors.h"
#include "tests/support/scratch.h"

namespace tutti::test {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::Not;

class Guesses : public testing::Test {
 protected:
  DataSplits read(const std::string& text, const ReadOptions& options = {}) const {
    return read_data(scratch.write("a.csv", text), options);
  }

  std::vector<std::int64_t> labels(const std::string& text, const ReadOptions& options = {}) const {
    return Contents(read(text, options).train).labels;
  }

  std::string notes(const std::string& text, const ReadOptions& options = {}) const {
    std::string all;
    for (const std::string& note : read(text, options).notes) all += note + '\n';
    return all;
  }

  static std::string rows(int count, const std::function<std::string(int)>& row) {
    std::string text;
    for (int number = 0; number < count; ++number) text += row(number) + '\n';
    return text;
  }

  Scratch scratch;
};

TEST_F(Guesses, AColumnNamedLikeALabelIsTaken) {
  const std::string body = "\n3,0,200,0\n7,90,10,0\n1,5,80,0\n3,0,190,1\n";
  for (const char* header : {"label,pixel0,pixel1,pixel2", "Label,a,b,c", "class,v1,v2,v3",
                             "y,x1,x2,x3", "true_label,1x1,1x2,1x3"}) {
    EXPECT_THAT(labels(header + body), ElementsAre(3, 7, 1, 3)) << header;
  }
  EXPECT_THAT(labels("ash,Target,proline\n2.4,1,1065\n2.1,2,520\n"), ElementsAre(1, 2));
  EXPECT_THAT(labels("species,length\nfig,1.5\nelm,2.5\n"), ElementsAre(1, 0));
  EXPECT_THAT(labels("label,a,b,c" + body, {.label = "c"}), ElementsAre(0, 0, 0, 1));
  expect_error(ErrorKind::InvalidArgument, {"\"class\"", "\"target\"", "label option"},
               [&] { read("class,target,v1,v2" + body); });
  expect_error(ErrorKind::InvalidArgument, {"\"label\"", "\"remark\"", "label option"},
               [&] { read("label,a,remark\n1,5,checked\n0,7,checked\n"); });

  const std::string test = scratch.write("b.csv", "7,1,2,0\n");
  EXPECT_THAT(Contents(*read("label,a,b,c" + body, {.test_data = test}).test).labels,
              ElementsAre(7));
}

TEST_F(Guesses, ALastColumnThatLooksLikeClassesStays) {
  const std::string body = "\n3,22,0\n1,38,1\n3,26,1\n2,35,0\n";
  for (const char* header : {"class,age,survived", "x,y,z", "class,age,label", "y,age,target"}) {
    EXPECT_THAT(labels(header + body), ElementsAre(0, 1, 1, 0)) << header;
  }
  EXPECT_THAT(notes("class,age,survived" + body), HasSubstr("though it is named like a label"));
  EXPECT_THAT(labels("category,ph,quality\n1,3.1,5\n0,3.4,8\n"), ElementsAre(5, 8));
  EXPECT_THAT(labels("target,actual,code\n1.5,2,7\n2.5,2,9\n"), ElementsAre(7, 9));
}

TEST_F(Guesses, AFirstRowWithColumnsOfWordsIsASample) {
  const std::string rest = "45,baker,south,night,2.5,no\n28,nurse,east,day,0.5,yes\n";
  const ReadOptions options = {.ignore = {"2", "3", "4"}};
  for (const char* first : {"31,clerk,north,day,1.5,yes\n", "31,clerk,north,noon,2,maybe\n",
                            "31,clerk,north,noon,40,no\n"}) {
    EXPECT_EQ(read(first + rest, options).train.size(), 3U) << first;
  }
  for (const char* header : {"age,job,region,shift,2020,ok\n", "2019,job,region,shift,2020,ok\n"}) {
    EXPECT_EQ(read(header + rest, options).train.size(), 2U) << header;
  }
}

TEST_F(Guesses, OptionsStateTheHeaderAndTheSeparator) {
  const std::string counting = "0,1,2,3\n5,5,5,1\n6,6,6,0\n";
  EXPECT_THAT(labels(counting), ElementsAre(1, 0));
  EXPECT_THAT(labels(counting, {.header_line = 0}), ElementsAre(3, 1, 0));
  EXPECT_THAT(labels("7,7\n\n400,410,9\n1,2,0\n3,4,1\n", {.header_line = 3}), ElementsAre(0, 1));
  EXPECT_THAT(labels("a:b\n1,5:0\n2,5:1\n", {.separator = ':'}), ElementsAre(0, 1));
  expect_error(ErrorKind::BadData, {"line 1, column 1", "not a number"},
               [&] { read("a,b\n1,0\n", {.header_line = 0}); });
  for (const std::size_t line : {2, 9}) {
    expect_error(ErrorKind::InvalidArgument, {"no row that begins at line"},
                 [&] { read("a,b\n\n1,0\n", {.header_line = line}); });
  }
  expect_error(ErrorKind::InvalidArgument, {"separator"}, [&] { read("1,0", {.separator = '"'}); });
}

TEST_F(Guesses, AColumnOfIdsIsNoted) {
  const char* const offer = "The ignore option leaves it out";
  const std::string body = ",age,ok\n17,22,0\n5,38,1\n90,26,1\n";
  for (const char* name : {"PassengerId", "user_id", "customerid", "ID", "Row Number"}) {
    EXPECT_THAT(notes(name + body), HasSubstr(offer)) << name;
  }
  for (const char* name : {"humid", "acid", "uv_index", "width"}) {
    EXPECT_THAT(notes(name + body), Not(HasSubstr(offer))) << name;
  }
  const auto notes_for = [&](int count, const std::function<long(int)>& id) {
    return notes(rows(count, [&](int row) { return fmt::format("0.5,{},{}", id(row), row % 2); }));
  };
  EXPECT_THAT(notes_for(4, [](int row) { return row; }), HasSubstr("column 2, which counts"));
  EXPECT_THAT(notes_for(20, [](int row) { return 3 * row + row % 2; }), HasSubstr(offer));
  EXPECT_THAT(notes_for(20, [](int row) { return (row * 7 + 3) % 20; }), HasSubstr(offer));
  EXPECT_THAT(notes_for(20, [](int row) { return 100'000'000 + row; }), HasSubstr(offer));
  EXPECT_THAT(notes_for(20, [](int row) { return row % 19; }), Not(HasSubstr(offer)));
}

TEST_F(Guesses, LabelsHaveADecimalMarkToo) {
  EXPECT_THAT(labels("0,5;0,000\n0,7;1,000\n"), ElementsAre(0, 1));
  EXPECT_THAT(labels("5\t1,000\n7\t0,000\n"), ElementsAre(1, 0));
  EXPECT_THAT(labels("0,5\t2,000\n0,7\t1,000\n"), ElementsAre(2, 1));
  EXPECT_THAT(labels("5;2,000\n7;1,000\n"), ElementsAre(2, 1));
  EXPECT_THAT(labels("5;2.000\n7;1.000\n"), ElementsAre(2, 1));
  EXPECT_THAT(labels("5\t2,000\n7\t1,000\n", {.decimal = DecimalMark::Comma}), ElementsAre(2, 1));
  EXPECT_THAT(read("0.5\t2,000\n0.7\t1,000\n").train.classes(), ElementsAre("1000", "2000"));
  EXPECT_THAT(notes("5\t0\n7\t1,000\n"), HasSubstr("1001 classes from 0, of which only 2 occur"));
}

TEST_F(Guesses, LabelsThatPrintAlikeAreNoted) {
  // Labels that occur once must not crowd the note out.
  const std::string start = "1,a\n1,b\n1,c\n1,d\n1,r\u00E9d oak\n1,r\u00E9d oak\n";
  for (const std::string twin :
       {"r\u00E9d\u00A0oak", "r\u00E9d  oak", "r\u00E9d\toak", "re\u0301d oak",
        "r\u00E9d oak\u200E", "r\u00E9d o\u00ADak", "r\u00E9d o\u200Dak",
        "\x1B[1;31mr\u00E9d oak\x1B[0m", "r\u00E9d \uFF4Fak", "r\u00E9d oak\x7F"}) {
    EXPECT_THAT(notes(fmt::format("{0}1,{1}\n1,{1}\n", start, twin)),
                HasSubstr("differ only in spaces, invisible characters or Unicode form"))
        << twin;
  }
  EXPECT_THAT(notes("1,a b\n2,a\u00A0b\n"), HasSubstr("(U+00A0 against U+0020)"));
  EXPECT_THAT(notes("1,\u00E9\n2,\u00C9\n"), HasSubstr("only their case differs"));
  EXPECT_THAT(notes(start + "1,red oak\n"), Not(HasSubstr("another class")));
  expect_error(ErrorKind::BadData, {"b.csv, line 1", "Unicode form"},
               [&] { read(start, {.test_data = scratch.write("b.csv", "1,re\u0301d oak\n")}); });
}

TEST_F(Guesses, LabelsThatAreAQuantity) {
  const auto table = [](int count, const std::function<std::string(int)>& label) {
    return rows(count, [&](int row) { return "0.5," + label(row); });
  };
  const auto price = [](int row) { return std::to_string(150'000 + 3571 * row); };
  const std::string prices = table(40, price);
  for (const std::string& test : {std::string(), scratch.write("b.csv", "1,7\n")}) {
    expect_error(ErrorKind::BadData, {"look like a quantity", "only classify"},
                 [&] { read(prices, {.test_data = test}); });
  }
  expect_error(ErrorKind::BadData, {"like a quantity"}, [&] { read("1,2.5\n2,3.75\n"); });
  const auto noted = HasSubstr("look like a quantity");
  EXPECT_THAT(notes(prices, {.label = "2"}), noted);
  EXPECT_THAT(notes(table(6, price)), noted);
  EXPECT_THAT(notes(table(600, [](int row) { return std::to_string(18 + row % 60); })), noted);
  EXPECT_THAT(notes(table(40, [&](int row) { return '$' + price(row); })), noted);
  EXPECT_THAT(notes(table(200, [](int row) { return std::to_string(row % 100); })), Not(noted));
  EXPECT_THAT(notes(table(40, [&](int row) { return price(row % 5); })), Not(noted));
}

TEST_F(Guesses, LibsvmIsNamed) {
  for (const char* text : {"+1 1:0.5 3:1\n-1 1:0.25 2:2\n", "1 1:0.5\n0 2:0.25\n",
                           "# ranks\n2 qid:1 4:1 # doc\n0\n", "1,2 1:1 5:1 \r\n3\t2:1\r\n"}) {
    expect_error(ErrorKind::BadData, {"LIBSVM"}, [&] { read(text); });
  }
  EXPECT_THAT(labels("5 1:2\n7 1:1\n"), ElementsAre(1, 0));
}

TEST_F(Guesses, WhatWasFetchedInPlaceOfTheDataIsNamed) {
  const std::string pointer = "version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 9\n";
  expect_error(ErrorKind::BadData, {"a.csv", "Git LFS pointer"}, [&] { read(pointer); });
  expect_error(ErrorKind::BadData, {"web page"}, [&] { read("\n\n<!DOCTYPE html>\n<html>"); });
  EXPECT_THAT(labels("# <html> https://git-lfs.github.com/spec/v1\n1,0\n2,1\n"), ElementsAre(0, 1));
}

TEST_F(Guesses, AStrayByteIsNotedByItsLine) {
  const std::string text = "# at 20\xB0\nx,drink\n1,caf\u00E9\n2,tea\n";
  EXPECT_THAT(notes(text), HasSubstr("read as Windows-1252, since line 1 is not UTF-8"));
}

TEST_F(Guesses, ALineOfCountsIsATitle) {
  const std::string body = "1.5,0.2,0\n1.7,0.3,0\n4.1,1.3,1\n4.5,1.6,1\n";
  for (const char* start :
       {"4,2,short,tall\n", "150,2,a,b,c\n", "4,2,only\n", "4,3\n", "4\n", "4,2,,\nx,y,kind\n"}) {
    EXPECT_THAT(labels(start + body), ElementsAre(0, 0, 1, 1)) << start;
    EXPECT_THAT(notes(start + body), HasSubstr("line 1 counts the rows and is skipped")) << start;
  }
  EXPECT_THAT(labels("4,2,1\n" + body), ElementsAre(1, 0, 0, 1, 1));
  EXPECT_THAT(labels("2,2,fig\n1,1,elm\n3,3,fig\n"), ElementsAre(1, 0, 1));
  expect_error(ErrorKind::BadData, {"line 1"}, [&] { read("5,2\n" + body); });
}

}  // namespace
}  // namespace tutti::test
