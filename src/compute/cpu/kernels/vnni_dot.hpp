#pragma once

// ByteDot for instruction sets that add products of unsigned and signed bytes straight to 32-bit sums.
// They define add_byte_products, and then include this.
namespace turing::cpu {
namespace {

// In each lane, the sum over a part's groups of four unsigned weights times four signed inputs.
template <int Bits>
struct ByteDot {
  I32 sum;

  TURING_INLINE void start(int32_t offset) { sum = broadcast(offset); }
  TURING_INLINE void add(U32 weights, U32 inputs, int /*group*/) {
    sum = add_byte_products(sum, weights, inputs);
  }
  TURING_INLINE I32 finish(int32_t /*offset*/) const { return sum; }
};

}  // namespace
}  // namespace turing::cpu
