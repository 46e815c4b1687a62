#include <sys/stat.h>
#include <unistd.h>

#include <numeric>

#include <fmt/core.h>
#include <gtest/gtest.h>

#include <tutti/safetensors.h>

#include "tests/support/errors.h"
#include "tests/support/paths.h"
#include "tests/support/scratch.h"

namespace tutti::test {
namespace {

using Lengths = std::vector<std::int64_t>;
using Names = std::vector<std::string>;

std::string file_of(const std::string& header, std::size_t data_bytes) {
  const std::uint64_t length = header.size();
  return std::string(reinterpret_cast<const char*>(&length), 8) + header +
         std::string(data_bytes, '\1');
}

std::string tensor(const char* name, const char* dtype, const char* shape, const char* offsets) {
  return fmt::format(R"("{}":{{"dtype":"{}","shape":[{}],"data_offsets":[{}]}})", name, dtype,
                     shape, offsets);
}

TEST(Safetensors, KeepsTensorsShapesAndMetadata) {
  const Scratch scratch;
  std::vector<float> large(200'001);  // Several chunks, and a part of one.
  std::iota(large.begin(), large.end(), 0.0F);
  const std::vector<std::int8_t> small = {1, -2, 3, -4, 5, -6};
  const double scalar = 0.1;
  const Metadata metadata = {{"note", "a \"quoted\"\nline, \u00E9"}};
  write_safetensors(
      scratch.path("a"),
      {{"small", small, {2, 3}}, {"large", large}, {"scalar", {&scalar, 1}}, {"none", {}}},
      metadata);

  const SafetensorsFile file(scratch.path("a"));
  EXPECT_EQ(file.tensors().size(), 4U);
  EXPECT_EQ(file.metadata(), metadata);
  EXPECT_EQ(file.info("small").shape, (Lengths{2, 3}));
  EXPECT_EQ(file.info("scalar").shape, Lengths{});
  EXPECT_EQ(file.info("none").shape, Lengths{0});
  EXPECT_EQ(file.read<std::int8_t>("small"), small);
  EXPECT_EQ(file.read<float>("large"), large);
  EXPECT_EQ(file.read<double>("large"), std::vector<double>(large.begin(), large.end()));
  EXPECT_EQ(file.read<double>("scalar").front(), 0.1);
  expect_error(ErrorKind::InvalidArgument, {"int8[2, 3]"}, [&] { file.read<float>("small"); });
  expect_error(ErrorKind::InvalidArgument, {"no tensor \"x\""}, [&] { file.info("x"); });
}

TEST(Safetensors, ReadsWhatPythonWrote) {
  const SafetensorsFile file(data_path("files/python.safetensors"));
  for (const char* name : {"float16", "bfloat16", "float64"}) {
    EXPECT_EQ(to_string(file.info(name).dtype), name);
    EXPECT_EQ(file.read<float>(name), (std::vector<float>{0.5, -1.25, 3, 1024, 0, -0.125}));
  }
  std::array<bool, 6> flags{};
  file.read("flags", flags);
  EXPECT_EQ(flags, (std::array{true, false, true, true, false, false}));
  EXPECT_EQ(file.read<std::int64_t>("scalar"), Lengths{-7});
  EXPECT_EQ(file.info("empty").shape, (Lengths{0, 4}));
  EXPECT_EQ(file.metadata().at("format"), "pt");
}

TEST(Safetensors, AcceptsWhatTheFormatAllows) {
  const Scratch scratch;
  const std::string byte = tensor("a", "U8", "", "0,1");
  const std::string header = fmt::format(
      R"( {{"__metadata__":null,{0},{0},"b":{{"x":[{{}}],"dtype":"I32","shape":[1],"data_offsets":[1,5]}}}})",
      byte);
  const SafetensorsFile file(scratch.write("a", file_of(header, 5)));
  EXPECT_EQ(file.tensors().size(), 2U);
  EXPECT_EQ(file.read<std::int32_t>("b").front(), 0x01010101);
  EXPECT_TRUE(SafetensorsFile(scratch.write("b", file_of("{}", 0))).tensors().empty());
}

TEST(Safetensors, RefusesMalformedHeaders) {
  const Scratch scratch;
  const auto refuses = [&](const std::string& inside, std::size_t bytes, std::string_view cause) {
    const std::string path = scratch.write("bad", file_of(fmt::format("{{{}}}", inside), bytes));
    expect_error(ErrorKind::BadData, {path, cause}, [&] { const SafetensorsFile file(path); });
  };
  const std::string first = tensor("a", "U8", "2", "0,2") + ',';
  refuses(first + tensor("b", "U8", "1", "3,4"), 4, "follows a gap");
  refuses(first + tensor("b", "U8", "2", "1,3"), 3, "overlaps");
  refuses(first + tensor("a", "U8", "2", "2,4"), 4, "listed twice");
  refuses(tensor("a", "F32", "2", "0,4"), 4, "does not fit");
  refuses(tensor("a", "F32", "4294967296,4294967296", "0,0"), 0, "does not fit");
  refuses(tensor("a", "F32", "-1", "0,0"), 0, "malformed shape");
  refuses(tensor("a", "F33", "1", "0,4"), 4, "unknown type F33");
  refuses(tensor("a", "I16", "3", "0,4"), 4, "is I16[3], which does not fit");
  refuses(tensor("a", "F4", "3", "0,1"), 1, "does not fit");
  refuses(tensor("a", "U8", "1000000000000", "0,1000000000000"), 1, "cut short");
  refuses(tensor("a", "U8", "1", "0,1"), 2, "too long");
  refuses(R"("a":{"dtype":"U8"})", 0, "lacks");
  refuses(R"("__metadata__":{"a":1})", 0, "not text");
  refuses(R"("a":{"x":)" + std::string(100'000, '['), 0, "too deeply");
  refuses("\"\xFF\":{}", 0, "not valid JSON");
  refuses(std::string("}\0", 2), 0, "zero byte");
  refuses(R"("__metadata__":{"tutti.format":"2"})", 0, "newer Tutti");
}

TEST(Safetensors, NamesWhatPeopleTakeForOne) {
  const Scratch scratch;
  const auto names = [&](std::string_view bytes, std::string_view cause) {
    expect_error(ErrorKind::BadData, {cause},
                 [&] { const SafetensorsFile file(scratch.write("model.safetensors", bytes)); });
  };
  const std::string pointer =
      "version https://git-lfs.github.com/spec/v1\noid sha256:" + std::string(64, '0') +
      "\nsize 548105171\n";
  names(pointer, "Git LFS pointer");
  names("\xEF\xBB\xBF" + pointer, "git lfs pull");
  names("PK\3\4 and more", "torch.save");
  names("<!doctype html>\n<html>", "web page");
  names("<HTML><HEAD>", "web page");
  names("<?xml version=\"1.0\"?>\n<Error><Code>AccessDenied</Code>", "server's error");
  names(R"({"metadata": {"total_size": 8}, "weight_map": {"a": "1.safetensors"}})", "index");
  names("something else", "claims a header");
}

TEST(Safetensors, RefusesAnUnsupportedTypeOnlyWhenItIsRead) {
  const Scratch scratch;
  const std::string header =
      fmt::format("{{{},{},{}}}", tensor("wide", "I16", "3", "0,6"),
                  tensor("narrow", "F4", "2,2", "6,8"), tensor("plain", "I32", "1", "8,12"));
  const SafetensorsFile file(scratch.write("a", file_of(header, 12)));
  file.verify();
  EXPECT_EQ(file.read<std::int32_t>("plain").front(), 0x01010101);
  EXPECT_EQ(file.tensors().size(), 3U);
  EXPECT_EQ(file.info("narrow").unsupported_type, "F4");
  EXPECT_EQ(file.info("narrow").shape, (Lengths{2, 2}));
  expect_error(ErrorKind::BadData, {"\"wide\"", "I16"}, [&] { file.read<std::uint8_t>("wide"); });
  expect_error(ErrorKind::BadData, {"\"narrow\"", "F4"}, [&] { file.read<float>("narrow"); });
}

TEST(Safetensors, NoticesEveryCutAndEveryFlippedBit) {
  const Scratch scratch;
  const std::vector<float> values = {1, 2, 3};
  write_safetensors(scratch.path("a"), {{"x", values}}, {{"note", "text"}});
  const std::string whole = read_file(scratch.path("a"));
  const auto refuses = [&](const std::string& bytes, std::string_view cause) {
    expect_error(ErrorKind::BadData, {cause},
                 [&] { SafetensorsFile(scratch.write("b", bytes)).verify(); });
  };
  for (std::size_t at = 0; at < whole.size(); ++at) {
    refuses(whole.substr(0, at), "cut short");
    for (int bit = 0; bit < 8; ++bit) {
      std::string altered = whole;
      altered[at] = static_cast<char>(altered[at] ^ 1 << bit);
      refuses(altered, at + sizeof(float) * values.size() >= whole.size() ? "checksum" : "");
    }
  }
}

TEST(Safetensors, RefusesWhatItCannotWrite) {
  const Scratch scratch;
  const std::vector<float> x = {1, 2, 3};
  const auto refuses = [&](const std::vector<NamedView>& tensors, const Metadata& metadata,
                           std::string_view cause) {
    expect_error(ErrorKind::InvalidArgument, {cause},
                 [&] { write_safetensors(scratch.path("a"), tensors, metadata); });
  };
  refuses({{"x", x, {2, 2}}}, {}, "do not fit");
  refuses({{"x", x}, {"x", x}}, {}, "taken");
  refuses({{"__metadata__", x}}, {}, "taken");
  refuses({}, {{"note", "\xFF"}}, "UTF-8");
  refuses({}, {{"tutti.format", "3"}}, "Tutti's");
  EXPECT_EQ(scratch.names(), Names{});
}

TEST(AtomicFile, KeepsLinksAndModesAndClearsLeftovers) {
  const Scratch scratch;
  ASSERT_EQ(::chmod(scratch.write("real", "old").c_str(), 0600), 0);
  ASSERT_EQ(::symlink("real", scratch.path("link").c_str()), 0);
  scratch.write("real.partial", std::string(10'000, 'x'));
  write_safetensors(scratch.path("link"), {}, {{"a", "b"}});

  EXPECT_EQ(SafetensorsFile(scratch.path("real")).metadata().at("a"), "b");
  EXPECT_EQ(scratch.names(), (Names{"link", "real"}));
  struct stat status{};
  ASSERT_EQ(::stat(scratch.path("real").c_str(), &status), 0);
  EXPECT_EQ(status.st_mode & 0777, 0600U);
}

TEST(AtomicFile, ClearsNumberedLeftoversAndNothingElse) {
  const Scratch scratch;
  const Names others = {"a.partial.txt", "a.partial1b", "aa.partial", "b.partial1"};
  for (const std::string& name : others) scratch.write(name, "mine");
  for (const char* name : {"a.partial1", "a.partial17"}) scratch.write(name, "left");
  write_safetensors(scratch.path("a"), {});
  ASSERT_EQ(::unlink(scratch.path("a").c_str()), 0);
  EXPECT_EQ(scratch.names(), others);
}

TEST(AtomicFile, ReplacesNothingButRegularFiles) {
  const Scratch scratch;
  const std::string pipe = scratch.path("pipe");
  ASSERT_EQ(::mkfifo(pipe.c_str(), 0600), 0);
  expect_error(ErrorKind::Io, {"a pipe"}, [&] { write_safetensors(pipe, {}); });
  expect_error(ErrorKind::Io, {"a pipe"}, [&] { const SafetensorsFile file(pipe); });
  expect_error(ErrorKind::Io, {"a folder"}, [&] { write_safetensors(scratch.path(), {}); });
  expect_error(ErrorKind::Io, {"no/ does not exist"},
               [&] { write_safetensors(scratch.path("no/a"), {}); });
  EXPECT_EQ(scratch.names(), Names{"pipe"});
}

}  // namespace
}  // namespace tutti::test
