#include <array>

#include <tutti/view.h>

namespace tutti {

std::string to_string(DType dtype) {
  static constexpr std::array kNames = {"float16", "bfloat16", "float32", "float64",
                                        "int8",    "uint8",    "int32",   "uint32",
                                        "int64",   "uint64",   "bool"};
  const auto index = static_cast<std::size_t>(dtype);
  return index < kNames.size() ? kNames[index] : "unknown type";
}

std::string to_string(Op op) {
  static constexpr std::array kNames = {"sum", "mean", "min", "max", "product", "and", "or", "xor"};
  const auto index = static_cast<std::size_t>(op);
  return index < kNames.size() ? kNames[index] : "unknown operation";
}

std::string to_string(Device device) {
  return device.is_cpu() ? "cpu" : "cuda:" + std::to_string(device.index);
}

}  // namespace tutti
