#pragma once

// ByteDot for instruction sets that multiply bytes into 16-bit sums of pairs. They define
// unsigned_pairs, signed_pairs and widen_pairs, and then include this.
namespace turing::cpu {
namespace {

// Stops the compiler from regrouping a running sum into a tree, which would spill its terms.
template <class Vector>
TURING_INLINE void keep_in_register([[maybe_unused]] Vector& sum) {
#if defined(__AVX2__)
  asm("" : "+x"(sum));
#endif
}

template <int Bits>
struct ByteDot {
  // Groups whose products fit 16 bits: 2 * (2^Bits - 1) * 127 * kRun < 2^15.
  static constexpr int kRun = 128 >> Bits;

  I16 narrow;
  I32 wide;

  TURING_INLINE void start(int32_t /*offset*/) {
    narrow = I16{};
    wide = I32{};
  }

  TURING_INLINE void add(U32 weights, U32 inputs, int group) {
    narrow += unsigned_pairs(weights, inputs);
    keep_in_register(narrow);
    if (group % kRun == kRun - 1) {
      wide += widen_pairs(narrow);
      narrow = I16{};
    }
  }

  TURING_INLINE I32 finish(int32_t offset) const { return wide + offset; }
};

// A pair of full unsigned bytes would overflow, so these go back to being signed and need no offset.
template <>
struct ByteDot<8> {
  I32 wide;

  TURING_INLINE void start(int32_t /*offset*/) { wide = I32{}; }

  TURING_INLINE void add(U32 weights, U32 inputs, int /*group*/) {
    wide += widen_pairs(signed_pairs(weights ^ 0x80808080, inputs));
    keep_in_register(wide);
  }

  TURING_INLINE I32 finish(int32_t /*offset*/) const { return wide; }
};

}  // namespace
}  // namespace turing::cpu
