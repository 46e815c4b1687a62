// The files that train_gpt2 takes as --data.
#include <sys/resource.h>

#include <algorithm>
#include <array>
#include <filesystem>
#include <fstream>

#include "tests/train_gpt2/fixture.h"

namespace tutti::test {
namespace {

using Ids = std::vector<std::int64_t>;

Ids some_ids(std::size_t count) {
  Ids ids;
  for (std::size_t at = 0; at < count; ++at) ids.push_back(static_cast<std::int64_t>(at * at % 37));
  return ids;
}

std::string packed(const Ids& ids, std::size_t item_size, bool is_big_endian = false) {
  std::string bytes;
  for (const std::int64_t& id : ids) {
    std::string item(reinterpret_cast<const char*>(&id), item_size);
    if (is_big_endian) std::ranges::reverse(item);
    bytes += item;
  }
  return bytes;
}

std::string npy(const Ids& ids, const std::string& type, const std::string& shape = "",
                const std::string& is_fortran = "False") {
  const std::string header =
      fmt::format("{{'descr': '{}', 'fortran_order': {}, 'shape': ({},), }}\n", type, is_fortran,
                  shape.empty() ? std::to_string(ids.size()) : shape);
  return "\x93NUMPY" + packed({1, std::ssize(header)}, 2) + header +
         packed(ids, type.back() - '0', type.front() == '>');
}

std::string llmc(const Ids& ids, std::int64_t magic, std::int64_t version, std::size_t item_size) {
  Ids header = {magic, version, std::ssize(ids)};
  header.resize(256);
  return packed(header, 4) + packed(ids, item_size);
}

TEST_F(TrainGpt2, EveryFormatGivesTheSameRun) {
  const Ids ids = some_ids(66);
  const auto losses = [&](const std::string& name, const std::string& bytes) {
    scratch.write(name, bytes);
    return column(train(1, "--init @tiny --json --data @" + name), "loss");
  };
  const std::vector<double> expected = losses("text", packed(ids, 1));
  ASSERT_EQ(expected.size(), 4U) << "by default, a run is one epoch";
  for (const char* type : {"|u1", "|i1", "<u2", "<i2", "<u4", "<i4", "<u8", "<i8", ">u2", ">i8"}) {
    EXPECT_EQ(losses("a.npy", npy(ids, type)), expected) << type;
  }
  EXPECT_EQ(losses("rows", npy(ids, "<i4", "6, 11")), expected);
  EXPECT_EQ(losses("nano.bin", packed(ids, 2)), expected);
  EXPECT_EQ(losses("gpt2.bin", llmc(ids, 20240520, 1, 2)), expected);
  EXPECT_EQ(losses("llama.bin", llmc(ids, 20240801, 7, 4)), expected);
}

TEST_F(TrainGpt2, BadDataIsRefusedByItsCause) {
  const Ids ids = some_ids(66);
  const auto with_last = [&](std::int64_t id) {
    Ids changed = ids;
    changed.back() = id;
    return changed;
  };
  const std::string whole = llmc(ids, 20240520, 1, 2);
  const std::vector<std::array<std::string, 3>> files = {
      {"a.npy", npy(with_last(37), "<u2"), "has the id 37 at position 65"},
      {"a.npy", npy(with_last(-100), "|i1"), "has the id -100 at"},
      {"a.npy", npy(with_last(-1), "<u8"), "has the id 18446744073709551615 at"},
      {"a.txt", packed(with_last(200), 1), "has the id 200 at"},
      {"a.npy", npy(some_ids(32), "<u2"), "32 to train on, but one step of 4 samples takes 33"},
      {"a.txt", "", "too few tokens"},
      {"a.npy", npy(ids, "<u2", "67"), "is cut short"},
      {"a.npy", npy(ids, "<u2", "65"), "is too long"},
      {"a.npy", npy(ids, "<u2", "4294967296, 4294967296"), "is damaged"},
      {"a.npy", npy(ids, "<u2").substr(0, 20), "ends inside its header"},
      {"a.npy", npy(ids, "<f4"), "does not hold integers"},
      {"a.npy", read_file(data_path("arrays/objects.npy")), "one flat array of integers"},
      {"a.npy", npy(ids, "<u2", "6, 11", "True"), "Fortran's order"},
      {"a.npy", "1 2 3", "does not begin as a .npy file"},
      {"a.npy.gz", read_file(data_path("arrays/f4.npy.gz")), "Unpack it first"},
      {"a.xz", "\xFD\x37zXZ" + packed(ids, 1), "Unpack it first"},
      {"a.zst", "\x28\xB5\x2F\xFD" + packed(ids, 1), "Unpack it first"},
      {"a.bz2", "BZh91AY&SY" + packed(ids, 1), "Unpack it first"},
      {"a.parquet", "PAR1" + packed(ids, 1) + "PAR1", "is a Parquet table"},
      {"a.bin", "<!DOCTYPE html><html></html>", "holds no ids: it is a web page"},
      {"a.npy", "version https://git-lfs.github.com/spec/v1\n", "it is a Git LFS pointer"},
      {"a.bin", packed(ids, 4), "every second id is 0. Save them as .npy"},
      {"a.bin", whole.substr(0, 1100), "describes 66 ids of 2 bytes, but 76 bytes follow"},
      {"a.bin", whole.substr(0, 100), "ends inside its header"},
      {"a.bin", llmc(ids, 20240520, 2, 2), "version 2 of llm.c's format"},
      {"a.bin", packed(ids, 2) + '\0', "odd number of bytes"}};
  for (const auto& [name, bytes, cause] : files) {
    scratch.write(name, bytes);
    expect_refusal("--init @tiny --data @" + name, cause);
  }
  expect_refusal("--data @none", "No such file");
  expect_refusal("--data @tiny", "Name a regular file");
  expect_refusal("--init @tiny --validation 0.01", "2 to validate on, but one sample takes 9");
  expect_refusal("--init @tiny --validation 0.9", "or lower --validation, --seq-len");
  scratch.write("a.npy", npy(with_last(123), "<u2"));
  expect_refusal("--init @tiny --validation-data @a.npy", "a.npy has the id 123");
  scratch.write("a.txt", packed(ids, 1));
  expect_refusal("--init @tiny --validation-data @a.txt", "a.txt holds bytes, but");
  expect_refusal("--init @tiny --data @a.txt --validation-data @ids.npy", "a.txt holds bytes, but");
}

TEST_F(TrainGpt2, AHugeFileIsNotLoadedAndALateBadIdIsStillFound) {
  // The file is a hole of 16 GiB, which takes no room. It ends with one sample to validate on.
  const std::string path = scratch.write("huge.bin", "");
  constexpr std::uintmax_t kBytes = std::uintmax_t{1} << 34;
  std::filesystem::resize_file(path, kBytes);
  const std::string small = "--layers 1 --width 4 --data @huge.bin --max-steps 2 --json --vocab ";
  EXPECT_EQ(column(train(1, small + "65536"), "step").size(), 2U);
  rusage usage{};
  ::getrusage(RUSAGE_CHILDREN, &usage);
  EXPECT_LT(usage.ru_maxrss, 1 << 20) << "in KiB";

  std::ofstream(path, std::ios::app | std::ios::binary) << packed(Ids(12, 40), 2);
  expect_refusal(small + "37 --validation 1.2e-9 --validate-every 1",
                 "has the id 40 at position 85899345");
}

TEST_F(TrainGpt2, DataThatShrinksDuringARunIsAnError) {
  Process job(command({}, "--init @tiny --max-steps 1000000000"));
  await_text(job, "step 1/");
  // Its one page stays, so a step that has just checked the size is safe.
  std::filesystem::resize_file(scratch.path("ids.npy"), 200);
  const Finished finished = job.wait();
  EXPECT_EQ(finished.status, 1);
  EXPECT_EQ(count_of(finished.err, "cut short while in use"), 1U) << finished.err;
}

}  // namespace
}  // namespace tutti::test
