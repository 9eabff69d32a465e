#pragma once

#include "compute/cpu/kernels.hpp"
#include "compute/cpu/kernels/isa.hpp"

namespace turing::cpu {
namespace {

// Adding this to a float below 2^22 rounds it, and leaves the integer in the sum's low bits.
inline constexpr float kRounder = 0x1.8p23F;

// e^x to about two ulps. Exactly 0 below -80, which keeps subnormals away, and e^80 above 80. Each is one
// long chain of operations, so several that go in step take little longer than one.
template <int Count>
TURING_INLINE void exponentiate(F32 (&x)[Count]) {
  F32 r[Count], power[Count], series[Count];
  TURING_UNROLL
  for (int i = 0; i < Count; ++i) {
    const F32 clamped = smaller(broadcast(80.0F), x[i]);
    const F32 sum = multiply_add(clamped, broadcast(1.44269504F), broadcast(kRounder));
    const F32 twos = sum - kRounder;
    // ln 2 in two parts, the first short enough that its product is exact.
    r[i] =
        multiply_add(twos, broadcast(2.12194440e-4F), multiply_add(twos, broadcast(-0.693359375F), clamped));
    power[i] = bits_as<F32>((bits_as<U32>(sum) + 127) << 23);
    series[i] = broadcast(1.0F / 720);
  }
  constexpr float kTerms[] = {1.0F / 120, 1.0F / 24, 1.0F / 6, 0.5F, 1.0F, 1.0F};
  TURING_UNROLL
  for (const float term : kTerms) {
    TURING_UNROLL
    for (int i = 0; i < Count; ++i) series[i] = multiply_add(series[i], r[i], broadcast(term));
  }
  TURING_UNROLL
  for (int i = 0; i < Count; ++i) x[i] = x[i] < -80.0F ? F32{} : series[i] * power[i];
}

TURING_INLINE F32 exponential(F32 x) {
  F32 one[] = {x};
  exponentiate(one);
  return one[0];
}

TURING_INLINE F32 times_sigmoid(F32 x, F32 u) { return u < -80.0F ? F32{} : x / (1.0F + exponential(-u)); }

// The standard normal distribution, to 1e-7: Abramowitz and Stegun's formula 26.2.17.
TURING_INLINE F32 normal_distribution(F32 x) {
  const F32 t = 1.0F / multiply_add(larger(x, -x), broadcast(0.2316419F), broadcast(1.0F));
  constexpr float kTerms[] = {-1.821255978F, 1.781477937F, -0.356563782F, 0.319381530F};
  F32 series = broadcast(1.330274429F);
  TURING_UNROLL
  for (const float term : kTerms) series = multiply_add(series, t, broadcast(term));
  const F32 tail = 0.39894228F * exponential(-0.5F * x * x) * series * t;
  return x < 0.0F ? tail : 1.0F - tail;
}

// cap * tanh(x / cap). This and GELU use (1 + tanh(u / 2)) / 2 = sigmoid(u).
TURING_INLINE F32 soft_cap(F32 x, float cap) { return times_sigmoid(broadcast(2 * cap), 2 / cap * x) - cap; }

TURING_INLINE F32 apply(Activation activation, F32 x) {
  if (activation == Activation::kSilu) return times_sigmoid(x, x);
  if (activation == Activation::kGeluTanh) return times_sigmoid(x, 1.59576912F * (x + 0.044715F * x * x * x));
  if (activation == Activation::kGelu) return x * normal_distribution(x);
  if (activation == Activation::kRelu) return larger(F32{}, x);
  if (activation == Activation::kSigmoid) return times_sigmoid(broadcast(1.0F), x);
  return soft_cap(x, 1);
}

inline void activate(float* values, const float* factors, int count, Activation activation) {
  for (int i = 0; i < count; i += kLanes) {
    const F32 y = apply(activation, load(values + i, count - i));
    store(values + i, factors != nullptr ? y * load(factors + i, count - i) : y, count - i);
  }
}

inline void scale_values(float* out, const float* input, int count, Scaling scaling, Write write) {
  for (int i = 0; i < count; i += kLanes) {
    F32 y = load(input + i, count - i) * scaling.factor;
    if (scaling.cap != 0) y = soft_cap(y, scaling.cap);
    store(out + i, write == Write::kAdd ? load(out + i, count - i) + y : y, count - i);
  }
}

inline void normalize(float* out, const float* input, int count, const Norm& norm) {
  float mean = 0;
  if (norm.centred) {
    F32 sum{};
    for (int i = 0; i < count; i += kLanes) sum += load(input + i, count - i);
    mean = reduce(sum, plus) / count;
  }
  F32 squares{};
  for (int i = 0; i < count; i += kLanes) {
    const F32 x = kLaneNumbers < count - i ? load(input + i, count - i) - mean : F32{};
    squares = multiply_add(x, x, squares);
  }
  const float scale = 1 / __builtin_sqrtf(reduce(squares, plus) / count + norm.epsilon);
  for (int i = 0; i < count; i += kLanes) {
    const F32 y = (load(input + i, count - i) - mean) * scale * load(norm.weight + i, count - i);
    store(out + i, norm.bias != nullptr ? y + load(norm.bias + i, count - i) : y, count - i);
  }
}

inline void quantise(InputSlice* out, const float* input, int slices) {
  using Words = int16_t __attribute__((vector_size(2 * kLanes)));
  using Bytes = int8_t __attribute__((vector_size(kLanes)));
  for (const InputSlice* end = out + slices; out < end; ++out, input += kSliceColumns) {
    // Magnitudes compare as integers, where a NaN is largest and so reaches the scale.
    I32 magnitudes{};
    TURING_UNROLL
    for (int i = 0; i < kSliceColumns; i += kLanes)
      magnitudes = larger(magnitudes, load_as<I32>(input + i) & 0x7fffffff);
    const auto peak = bits_as<float>(reduce(magnitudes, larger));
    const float inverse = peak > 1e-30F ? 127 / peak : 0;

    I32 sums[2] = {};
    TURING_UNROLL
    for (int i = 0; i < kSliceColumns; i += kLanes) {
      const I32 codes = bits_as<I32>(bits_as<U32>(load(input + i) * inverse + kRounder) << 24) >> 24;
      // In one step, GCC 12 narrows lane by lane without AVX-512.
      const Bytes bytes = __builtin_convertvector(__builtin_convertvector(codes, Words), Bytes);
      std::memcpy(out->groups + i / 4, &bytes, sizeof bytes);
      sums[i / 16] += codes;
    }
    const int32_t low = reduce(sums[0], plus), high = reduce(sums[1], plus), sum = low + high;
    out->scale = peak * (1.0F / 127);
    out->negated_sum = out->scale * -sum;
    out->negated_low_sum = out->scale * -low;
    out->offset4 = -8 * sum;
    out->offset5 = -16 * sum;
    out->offset8 = -128 * sum;
    out->offsets6[0] = -32 * low;
    out->offsets6[1] = -32 * high;
  }
}

// `out` has room for a whole number of vectors.
inline void to_halves(Half* out, const float* input, int count) {
  for (int i = 0; i < count; i += kLanes) {
    store(out + i, larger(broadcast(-kMaxHalf), smaller(broadcast(kMaxHalf), load(input + i, count - i))));
  }
}

}  // namespace
}  // namespace turing::cpu
