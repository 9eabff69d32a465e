#pragma once

#define TURING_LANES 4
#include "compute/cpu/kernels/vector.hpp"

// Arm's vectors, with the dot products of Armv8.2.
namespace turing::cpu {
namespace {

inline constexpr char kName[] = "neon";
inline constexpr int kQuantisedTile = 6;
inline constexpr int kFloatTile = 8;

TURING_INLINE F32 multiply_add(F32 a, F32 b, F32 c) { return vfmaq_f32(c, a, b); }

TURING_INLINE F32 load(const Half* from) { return vcvt_f32_f16(load_as<float16x4_t>(from)); }
TURING_INLINE I32 load(const int8_t* from) {
  const int8x8_t bytes = vreinterpret_s8_s32(vdup_n_s32(load_as<int32_t>(from)));
  return vmovl_s16(vget_low_s16(vmovl_s8(bytes)));
}
TURING_INLINE F32 load(const BFloat* from) {
  return bits_as<F32>(vshll_n_u16(load_as<uint16x4_t>(from), 16));
}

TURING_INLINE void store(Half* to, F32 vector) {
  const float16x4_t halves = vcvt_f16_f32(vector);
  std::memcpy(to, &halves, sizeof halves);
}

TURING_INLINE U32 look_up(const uint8_t (&table)[16], U32 indices) {
  return bits_as<U32>(vqtbl1q_u8(vld1q_u8(table), bits_as<uint8x16_t>(indices)));
}

// Both of the instruction's operands are signed, so full bytes go back to being signed and need no offset.
template <int Bits>
struct ByteDot {
  I32 sum;

  TURING_INLINE void start(int32_t offset) { sum = Bits < 8 ? broadcast(offset) : I32{}; }
  TURING_INLINE void add(U32 weights, U32 inputs, int /*group*/) {
    if constexpr (Bits == 8) weights ^= 0x80808080;
    sum = vdotq_s32(sum, bits_as<int8x16_t>(weights), bits_as<int8x16_t>(inputs));
  }
  TURING_INLINE I32 finish(int32_t /*offset*/) const { return sum; }
};

}  // namespace
}  // namespace turing::cpu
