#pragma once

#include "compute/cpu/kernels/elementwise.hpp"

// Like the engine's kernels, everything in this folder has internal linkage.
namespace turing::stem {
namespace {

using namespace cpu;

// A value from -128 to 127, plus 128: the unsigned operand of `ByteDot`.
enum class Code : uint8_t {};
inline constexpr uint32_t kFourZeroCodes = 0x80808080;

TURING_INLINE void put(float* to, F32 values) { store(to, values); }

// Rounds to even and saturates, as ONNX's QuantizeLinear does.
TURING_INLINE void put(Code* to, F32 values) {
  using Words = uint16_t __attribute__((vector_size(2 * kLanes)));
  using Bytes = uint8_t __attribute__((vector_size(kLanes)));
  const F32 clamped = larger(smaller(values, broadcast(127.0F)), broadcast(-128.0F));
  // In one step, GCC 12 narrows lane by lane.
  const Words words = __builtin_convertvector(bits_as<U32>(clamped + (kRounder + 128)), Words);
  const Bytes bytes = __builtin_convertvector(words, Bytes);
  std::memcpy(to, &bytes, sizeof bytes);
}

// Returns the step. One for each patch keeps the faint texture of smooth ones, which a ViT notices. Zeros
// follow the codes, to the end of a vector.
inline float put_scaled(Code* to, const float* values, int count) {
  F32 peaks = broadcast(1e-20F);
  for (int i = 0; i < count; i += kLanes) {
    const F32 x = load(values + i, count - i);
    peaks = larger(larger(x, -x), peaks);
  }
  const float step = reduce(peaks, larger) / 127, inverse = 1 / step;
  for (int i = 0; i < count; i += kLanes) put(to + i, load(values + i, count - i) * inverse);
  return step;
}

}  // namespace
}  // namespace turing::stem
