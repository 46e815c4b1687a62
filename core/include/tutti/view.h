// Element types, devices, and the untyped views that collectives work on.
#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <ranges>
#include <span>
#include <string>
#include <type_traits>

#include <tutti/error.h>
#include <tutti/export.h>
#include <tutti/float16.h>

namespace tutti {

/// The type of the elements of a view or a tensor.
enum class DType : std::uint8_t {
  Float16,
  BFloat16,
  Float32,
  Float64,
  Int8,
  UInt8,
  Int32,
  UInt32,
  Int64,
  UInt64,
  Bool,
};

/// How a reduction combines the ranks' values. `Mean` takes floats only; `And`, `Or` and `Xor` take
/// integers and `bool` only. Integers wrap. On `bool`, `Sum` and `Max` act as `Or`, and `Product`
/// and `Min` as `And`.
enum class Op : std::uint8_t { Sum, Mean, Min, Max, Product, And, Or, Xor };

enum class DeviceKind : std::uint8_t { Cpu, Cuda };

/// Where memory lies: on the CPU, which is the default, or on the GPU with this `index`.
struct Device {
  DeviceKind kind = DeviceKind::Cpu;
  int index = 0;

  static constexpr Device cpu() { return {}; }
  static constexpr Device cuda(int index = 0) { return {DeviceKind::Cuda, index}; }
  constexpr bool is_cpu() const { return kind == DeviceKind::Cpu; }
  friend constexpr bool operator==(Device, Device) = default;
};

TUTTI_API std::string to_string(DType dtype);    ///< "float32"
TUTTI_API std::string to_string(Op op);          ///< "sum"
TUTTI_API std::string to_string(Device device);  ///< "cpu", "cuda:0"

/// The bytes of one element.
constexpr std::size_t size_of(DType dtype) {
  using enum DType;
  if (dtype == Float32 || dtype == Int32 || dtype == UInt32) return 4;
  if (dtype == Float64 || dtype == Int64 || dtype == UInt64) return 8;
  return dtype == Float16 || dtype == BFloat16 ? 2 : 1;
}

constexpr bool is_float(DType dtype) {
  using enum DType;
  return dtype == Float16 || dtype == BFloat16 || dtype == Float32 || dtype == Float64;
}

/// A C++ type that has a `DType`. `char` and `std::byte` count as `UInt8`.
template <class T>
concept Element =
    std::same_as<T, float16> || std::same_as<T, bfloat16> || std::same_as<T, float> ||
    std::same_as<T, double> || std::same_as<T, std::byte> ||
    (std::integral<T> && std::same_as<T, std::remove_cv_t<T>> && sizeof(T) != 2 && sizeof(T) <= 8);

/// The `DType` of the C++ type `T`.
template <Element T>
inline constexpr DType dtype_of = [] {
  using enum DType;
  constexpr bool is_signed = std::is_signed_v<T> && !std::same_as<T, char>;
  if (std::same_as<T, float16>) return Float16;
  if (std::same_as<T, bfloat16>) return BFloat16;
  if (std::same_as<T, float>) return Float32;
  if (std::same_as<T, double>) return Float64;
  if (std::same_as<T, bool>) return Bool;
  if (sizeof(T) == 1) return is_signed ? Int8 : UInt8;
  if (sizeof(T) == 4) return is_signed ? Int32 : UInt32;
  return is_signed ? Int64 : UInt64;
}();

/// Contiguous elements that somebody else owns. Use it as `View` or `ConstView`.
template <class Void>
class BasicView {
  template <class T>
  using Like = std::conditional_t<std::is_const_v<Void>, const T, T>;

 public:
  BasicView() = default;

  BasicView(Void* data, std::size_t count, DType dtype, Device device = {})
      : data_(data), count_(count), dtype_(dtype), device_(device) {}

  template <class T>
    requires Element<std::remove_const_t<T>> && std::convertible_to<T*, Void*>
  BasicView(T* data, std::size_t count, Device device = {})
      : BasicView(data, count, dtype_of<std::remove_const_t<T>>, device) {}

  /// From any contiguous range but an owning temporary, which would be gone too soon.
  template <std::ranges::contiguous_range Range>
    requires std::ranges::borrowed_range<Range> && Element<std::ranges::range_value_t<Range>> &&
             std::convertible_to<decltype(std::ranges::data(std::declval<Range&>())), Void*>
  BasicView(Range&& range) : BasicView(std::ranges::data(range), std::ranges::size(range)) {
    if constexpr (requires { device_ = range.device(); }) device_ = range.device();
  }

  /// A `View` converts to a `ConstView`.
  template <std::same_as<void> Mutable>
    requires std::is_const_v<Void>
  BasicView(BasicView<Mutable> view)
      : BasicView(view.data(), view.count(), view.dtype(), view.device()) {}

  Void* data() const { return data_; }
  /// The number of elements.
  std::size_t count() const { return count_; }
  std::size_t size_bytes() const { return count_ * size_of(dtype_); }
  DType dtype() const { return dtype_; }
  Device device() const { return device_; }

  /// The `count` elements from `first` on.
  BasicView slice(std::size_t first, std::size_t count) const {
    if (first > count_ || count > count_ - first) {
      throw Error(ErrorKind::InvalidArgument,
                  "a slice of " + std::to_string(count) + " elements from " +
                      std::to_string(first) + " does not fit a view of " + std::to_string(count_));
    }
    return {static_cast<Like<std::byte>*>(data_) + first * size_of(dtype_), count, dtype_, device_};
  }

  /// The elements, which must be of type `T` and on the CPU.
  template <Element T>
  std::span<Like<T>> as() const {
    if (dtype_ != dtype_of<T> || !device_.is_cpu()) {
      throw Error(ErrorKind::InvalidArgument, "cannot read " + to_string(dtype_) + " on " +
                                                  to_string(device_) + " as " +
                                                  to_string(dtype_of<T>) + " on cpu");
    }
    return {static_cast<Like<T>*>(data_), count_};
  }

 private:
  Void* data_ = nullptr;
  std::size_t count_ = 0;
  DType dtype_ = DType::Float32;
  Device device_;
};

/// Elements that a call may write. A vector, an array, a span or a `Buffer` converts to it.
using View = BasicView<void>;
/// Elements that a call only reads.
using ConstView = BasicView<const void>;

}  // namespace tutti
