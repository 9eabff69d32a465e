#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>

#include <algorithm>
#include <cstdint>
#include <string>
#include <vector>

// Checks of DLPack arrays. They are bound without constraints, so that an error can name what is wrong.
namespace turing::python {

namespace nb = nanobind;

using Array = nb::ndarray<nb::ro>;
using Shape = std::vector<int64_t>;
inline constexpr int64_t kAny = -1;  // in a shape

[[noreturn]] inline void refuse(const std::string& message) { throw nb::value_error(message.c_str()); }

inline std::string shape_text(const Shape& shape) {
  std::string text;
  for (const int64_t size : shape)
    text += (text.empty() ? "" : ", ") + (size == kAny ? "any" : std::to_string(size));
  return "[" + text + "]";
}

inline std::string type_name(nb::dlpack::dtype type) {
  const std::string bits = std::to_string(type.bits);
  switch (static_cast<nb::dlpack::dtype_code>(type.code)) {
    case nb::dlpack::dtype_code::Int: return "int" + bits;
    case nb::dlpack::dtype_code::UInt: return "uint" + bits;
    case nb::dlpack::dtype_code::Float: return "float" + bits;
    case nb::dlpack::dtype_code::Bfloat: return "bfloat" + bits;
    case nb::dlpack::dtype_code::Complex: return "complex" + bits;
    case nb::dlpack::dtype_code::Bool: return "bool";
    default: return "DLPack's type " + std::to_string(type.code);
  }
}

inline constexpr int kCpu = -1;  // in place of a GPU's index

inline std::string device_name(int gpu) { return gpu == kCpu ? "the CPU" : "cuda:" + std::to_string(gpu); }

inline void check_device(const std::string& name, const Array& array, int wanted) {
  const int type = array.device_type();
  const bool is_known = type == nb::device::cpu::value || type == nb::device::cuda_host::value ||
                        type == nb::device::cuda::value;
  const int found = type == nb::device::cuda::value ? array.device_id() : kCpu;
  if (is_known && found == wanted) return;
  refuse(name + " must be on " + device_name(wanted) + ", not on " +
         (is_known ? device_name(found) : "DLPack's device type " + std::to_string(type)));
}

// The values of a dense array in the memory of `device`.
template <class Value>
const Value* checked(const std::string& name, const Array& array, int device, const Shape& wanted) {
  if (!array.is_valid()) refuse(name + " is missing");
  check_device(name, array, device);
  if (array.dtype() != nb::dtype<Value>()) {
    const std::string message =
        name + " must be " + type_name(nb::dtype<Value>()) + ", not " + type_name(array.dtype());
    throw nb::type_error(message.c_str());
  }
  const Shape shape(array.shape_ptr(), array.shape_ptr() + array.ndim());
  if (!std::ranges::equal(shape, wanted,
                          [](int64_t size, int64_t want) { return want == kAny || size == want; }))
    refuse(name + " must have the shape " + shape_text(wanted) + ", not " + shape_text(shape));

  int64_t dense = 1;
  for (size_t axis = shape.size(); array.size() > 0 && axis-- > 0; dense *= shape[axis]) {
    if (shape[axis] > 1 && array.stride(axis) != dense) {
      refuse(name + " must be contiguous, but has the strides " +
             shape_text(Shape(array.stride_ptr(), array.stride_ptr() + array.ndim())));
    }
  }
  if (reinterpret_cast<uintptr_t>(array.data()) % alignof(Value) != 0)
    refuse(name + " must be aligned to " + std::to_string(alignof(Value)) + " bytes");
  return static_cast<const Value*>(array.data());
}

}  // namespace turing::python
