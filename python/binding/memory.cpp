// Borrowing the elements of Python's objects.
#include <cstdint>
#include <optional>

#include "core/base/fail.h"
#include "python/binding/binding.h"

namespace tutti::python {
namespace {

using detail::refuse;

std::optional<DType> dtype_from(nb::dlpack::dtype type) {
  using Code = nb::dlpack::dtype_code;
  using enum DType;
  struct Entry {
    Code code;
    DType dtype;
  };
  for (const auto [code, dtype] :
       {Entry{Code::Float, Float16}, Entry{Code::Bfloat, BFloat16}, Entry{Code::Float, Float32},
        Entry{Code::Float, Float64}, Entry{Code::Int, Int8}, Entry{Code::UInt, UInt8},
        Entry{Code::Int, Int32}, Entry{Code::UInt, UInt32}, Entry{Code::Int, Int64},
        Entry{Code::UInt, UInt64}, Entry{Code::Bool, Bool}}) {
    if (Code(type.code) == code && type.bits == 8 * size_of(dtype) && type.lanes == 1) return dtype;
  }
  return std::nullopt;
}

bool is_c_contiguous(const nb::ndarray<nb::ro>& array) {
  std::int64_t expected = 1;
  for (std::size_t axis = array.ndim(); axis-- > 0;) {
    if (array.shape(axis) > 1 && array.stride(axis) != expected) return array.size() == 0;
    expected *= static_cast<std::int64_t>(array.shape(axis));
  }
  return true;
}

/// Never converts: the result of a call would land in the copy.
nb::ndarray<nb::ro> lease(nb::handle object, bool is_written) {
  if (nb::ndarray<> writable; is_written && nb::try_cast(object, writable, false)) {
    return nb::ndarray<nb::ro>(writable);
  }
  nb::ndarray<nb::ro> readable;
  if (!nb::try_cast(object, readable, false)) {
    refuse(
        "this {} does not offer numbers in this machine's byte order, through the buffer "
        "protocol or DLPack. Convert it with numpy.asarray or astype.",
        nb::inst_name(object).c_str());
  }
  if (is_written) {
    refuse("the call writes to this {}, which is read-only. Pass a copy.",
           nb::inst_name(object).c_str());
  }
  return readable;
}

nb::object borrow(nb::handle object, bool is_written) {
  if (nb::isinstance<Memory>(object)) return nb::borrow(object);
  const nb::ndarray<nb::ro> array = lease(object, is_written);
  if (array.device_type() != nb::device::cpu::value) {
    refuse("the Python package takes only CPU memory. Copy the array to the CPU.");
  }
  const std::optional<DType> dtype = dtype_from(array.dtype());
  if (!dtype) {
    refuse(
        "Tutti has no such element type. It has bool, 8-, 32- and 64-bit integers, and floats of "
        "16, 32 and 64 bits. View the array as one of them.");
  }
  if (!is_c_contiguous(array)) {
    refuse(
        "the array is strided, or in Fortran's order. Pass numpy.ascontiguousarray of it, and "
        "read any result from that copy.");
  }
  if (reinterpret_cast<std::uintptr_t>(array.data()) % size_of(*dtype) != 0 && array.size() > 0) {
    refuse("the array's elements are not aligned. Pass a copy.");
  }
  const View view(const_cast<void*>(array.data()), array.size(), *dtype);
  return nb::cast(Memory{view, nb::borrow(object), array});
}

}  // namespace

void bind_memory(nb::module_& module) {
  nb::enum_<DType> dtypes(module, "DType");
  for (int code = 0; code <= static_cast<int>(DType::Bool); ++code) {
    dtypes.value(to_string(DType(code)).c_str(), DType(code));
  }
  nb::class_<Memory>(module, "Memory")
      .def("__init__", [](Memory* memory, nb::object owner, std::uintptr_t address,
                          std::size_t count, DType dtype) {
        // NOLINTNEXTLINE(performance-no-int-to-ptr)
        new (memory) Memory{{reinterpret_cast<void*>(address), count, dtype}, std::move(owner)};
      });
  module.def("to_read", [](nb::handle object) { return borrow(object, false); }, nb::arg().none());
  module.def("to_write", [](nb::handle object) { return borrow(object, true); }, nb::arg().none());
}

}  // namespace tutti::python
