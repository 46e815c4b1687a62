#include "examples/train_gpt2/token_file.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <stdexcept>
#include <vector>

#include <fmt/core.h>

#include "core/base/file.h"
#include "samplers/formats/npy.h"

namespace {

using Layout = TokenFile::Layout;

static_assert(std::endian::native == std::endian::little);

[[noreturn]] void refuse_file(const MappedFile& file, std::string_view fault) {
  throw std::runtime_error(fmt::format("{} {}", file.path(), fault));
}

/// For a layout that a header claims.
Layout checked(const MappedFile& file, const Layout& layout) {
  const std::uint64_t bytes = file.bytes().size() - layout.offset;
  const std::uint64_t held = bytes / layout.item_size;
  if (held == layout.count && bytes % layout.item_size == 0) return layout;
  refuse_file(file, fmt::format("is {}: its header describes {} ids of {} bytes, but {} bytes "
                                "follow. Copy or write it again.",
                                held < layout.count ? "cut short" : "too long", layout.count,
                                layout.item_size, bytes));
}

Layout npy_layout(const MappedFile& file) {
  constexpr std::string_view kRemedy =
      "Save the ids as one flat array of integers, as np.concatenate(lists).astype(\"uint32\") "
      "gives.";
  const auto npy = tutti::detail::inspect_npy(file.path(), kRemedy);
  if (!npy) refuse_file(file, "does not begin as a .npy file does. Write it with np.save.");
  const tutti::detail::Array& array = npy->array;
  if (array.kind != 'i' && array.kind != 'u') {
    refuse_file(file, fmt::format("does not hold integers. {}", kRemedy));
  }
  std::uint64_t count = 1;
  for (const std::size_t length : array.shape) {
    if (__builtin_mul_overflow(count, length, &count)) {
      refuse_file(file, "is damaged: its header describes more than 2^64 ids");
    }
  }
  if (array.column_major && array.shape.size() > 1 && std::ranges::max(array.shape) < count) {
    refuse_file(file,
                fmt::format("is in Fortran's order, which tears its rows apart. {}", kRemedy));
  }
  return checked(
      file, {npy->offset, count, array.item_size, array.kind == 'i', array.big_endian, "NumPy"});
}

/// llm.c's files begin with 256 numbers of 32 bits: a magic number, a version, the count of ids.
std::optional<Layout> llmc_layout(const MappedFile& file) {
  constexpr std::uint32_t kGpt2Magic = 20240520;
  constexpr std::uint32_t kLlamaMagic = 20240801;
  std::array<std::uint32_t, 256> header{};
  const std::size_t length =
      file.bytes().copy(reinterpret_cast<char*>(header.data()), sizeof(header));
  if (header[0] != kGpt2Magic && header[0] != kLlamaMagic) return {};
  if (length < sizeof(header)) refuse_file(file, "is cut short: it ends inside its header");
  const bool is_narrow = header[0] == kGpt2Magic;
  if (header[1] != (is_narrow ? 1 : 7)) {
    refuse_file(
        file,
        fmt::format("has version {} of llm.c's format, which is unknown. Save the ids as .npy.",
                    header[1]));
  }
  return checked(file, {.offset = sizeof(header),
                        .count = header[2],
                        .item_size = is_narrow ? 2U : 4U,
                        .format = "llm.c"});
}

void refuse_if_packed(const MappedFile& file) {
  using namespace std::string_view_literals;
  const std::string_view bytes = file.bytes();
  if (bytes.starts_with("PAR1") && bytes.ends_with("PAR1")) {
    refuse_file(file, "is a Parquet table. Write its column of text to a text file first.");
  }
  // Those of gzip, zip, xz and zstd.
  constexpr std::array kMagics = {"\x1F\x8B\x08"sv, "PK\x03\x04"sv, "\xFD\x37zXZ\0"sv,
                                  "\x28\xB5\x2F\xFD"sv};
  // A text could begin with these letters, so the mark of the first block must follow the level.
  const bool is_bzip2 =
      bytes.size() >= 10 && bytes.starts_with("BZh") && bytes.substr(4, 6) == "1AY&SY";
  if (is_bzip2 ||
      std::ranges::any_of(kMagics, [&](auto magic) { return bytes.starts_with(magic); })) {
    refuse_file(file, "is compressed or an archive, so it cannot be mapped. Unpack it first.");
  }
}

/// Read as ids of 16 bits, any ASCII text would fit GPT-2's vocabulary.
void refuse_if_stand_in(const MappedFile& file) {
  if (const auto stand_in = tutti::detail::describe_stand_in(file.bytes().substr(0, 1024))) {
    refuse_file(file, fmt::format("holds no ids: {}", *stand_in));
  }
}

/// Whether, read as ids of 16 bits, the start has only zeros in every second place, but not in all.
bool has_wide_ids(std::string_view bytes) {
  constexpr std::size_t kFewest = 16;
  constexpr std::size_t kMost = 4096;
  if (bytes.size() % 4 != 0 || bytes.size() / 4 < kFewest) return false;
  std::vector<std::uint32_t> ids(std::min(bytes.size() / 4, kMost));
  std::memcpy(ids.data(), bytes.data(), ids.size() * 4);
  const std::uint32_t largest = std::ranges::max(ids);
  return largest > 0 && largest <= 0xFFFF;
}

Layout layout_of(const MappedFile& file) {
  const std::string_view bytes = file.bytes();
  const bool is_bin = file.path().ends_with(".bin");
  const bool is_npy = file.path().ends_with(".npy");
  if (is_bin || is_npy) refuse_if_stand_in(file);
  // In nanoGPT's format a magic number could be ids, since it has no header.
  if (!is_bin) refuse_if_packed(file);
  if (is_npy || bytes.starts_with("\x93NUMPY")) return npy_layout(file);
  if (const std::optional<Layout> layout = llmc_layout(file)) return *layout;
  if (!is_bin) return {.count = bytes.size()};
  if (bytes.size() % 2 != 0) {
    refuse_file(file,
                "has an odd number of bytes, but a .bin file without a header holds ids of 16 "
                "bits. To train on its bytes, give it another ending.");
  }
  if (has_wide_ids(bytes)) {
    refuse_file(
        file,
        "seems to hold ids of 32 bits or more: read as the 16 bits of a .bin file without a "
        "header, every second id is 0. Save them as .npy, as np.save(\"ids.npy\", "
        "np.fromfile(path, \"uint32\")) does.");
  }
  return {.count = bytes.size() / 2, .item_size = 2, .format = "nanoGPT"};
}

template <class T>
void widen(const char* items, bool is_big_endian, std::span<std::int64_t> ids) {
  for (std::int64_t& id : ids) {
    std::array<char, sizeof(T)> bytes{};
    std::memcpy(bytes.data(), items, sizeof(T));
    if (is_big_endian) std::ranges::reverse(bytes);
    id = std::int64_t{std::bit_cast<T>(bytes)};
    items += sizeof(T);
  }
}

auto widener(const Layout& layout) {
  switch (layout.item_size) {
    case 1:
      return layout.is_signed ? widen<std::int8_t> : widen<std::uint8_t>;
    case 2:
      return layout.is_signed ? widen<std::int16_t> : widen<std::uint16_t>;
    case 4:
      return layout.is_signed ? widen<std::int32_t> : widen<std::uint32_t>;
    default:
      return widen<std::int64_t>;
  }
}

}  // namespace

TokenFile::TokenFile(const std::string& path) : file_(path), layout_(layout_of(file_)) {}

void TokenFile::read(std::size_t first, std::span<std::int64_t> ids, std::int64_t vocab) const {
  file_.check_whole();
  widener(layout_)(file_.bytes().data() + layout_.offset + first * layout_.item_size,
                   layout_.is_big_endian, ids);
  // Otherwise a long run would come to hold all of the file.
  file_.release();
  const auto bad =
      std::ranges::find_if(ids, [&](std::int64_t id) { return id < 0 || id >= vocab; });
  if (bad == ids.end()) return;
  refuse_file(file_,
              fmt::format("has the id {} at position {}, but the model's vocabulary has only the "
                          "ids from 0 to {}. Use "
                          "the model's own tokenizer, or give a new model a larger --vocab.",
                          layout_.is_signed ? std::to_string(*bad)
                                            : std::to_string(static_cast<std::uint64_t>(*bad)),
                          first + (bad - ids.begin()), vocab - 1));
}

void TokenFile::check_ids(std::int64_t vocab) const {
  constexpr std::size_t kMostIds = std::size_t{1} << 26;
  constexpr std::size_t kPiece = std::size_t{1} << 17;
  const bool must_fit =
      !layout_.is_signed && layout_.item_size <= 2 && vocab >= 1 << 8 * layout_.item_size;
  const std::size_t end = must_fit ? 0 : std::min(size(), kMostIds);
  std::vector<std::int64_t> ids;
  for (std::size_t first = 0; first < end; first += kPiece) {
    ids.resize(std::min(kPiece, end - first));
    read(first, ids, vocab);
  }
}
