// IDX: two zero bytes, a type, the number of dimensions, their lengths, and the data; big-endian.
#include <algorithm>
#include <array>

#include "samplers/formats/array.h"

namespace tutti::detail {
namespace {

struct IdxType {
  char code;
  char kind;
  std::size_t size;
};

constexpr std::array<IdxType, 6> kTypes = {{{0x08, 'u', 1},
                                            {0x09, 'i', 1},
                                            {0x0B, 'i', 2},
                                            {0x0C, 'i', 4},
                                            {0x0D, 'f', 4},
                                            {0x0E, 'f', 8}}};

const IdxType* type_of(char code) { return std::ranges::find(kTypes, code, &IdxType::code); }

}  // namespace

bool is_idx(const Input& input) {
  const std::string_view start = input.start();
  return start.size() >= 3 && start[0] == 0 && start[1] == 0 && type_of(start[2]) != kTypes.end();
}

Array read_idx(Input& input) {
  const std::string magic = input.read(4);
  const IdxType& type = *type_of(magic[2]);
  Array array{.kind = type.kind, .item_size = type.size, .big_endian = true};
  array.shape.resize(static_cast<std::uint8_t>(magic[3]));
  for (std::size_t& length : array.shape) {
    for (const std::uint8_t byte : input.read(4)) length = length << 8 | byte;
  }
  read_elements(input, array);
  return array;
}

}  // namespace tutti::detail
