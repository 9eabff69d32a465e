#pragma once

#include <cstdint>
#include <cstring>
#include <utility>

#include "base/half.hpp"

// Everything in this folder has internal linkage and calls no inline function from elsewhere. Otherwise
// the linker could hand one instruction set another's copy.
#define TURING_INLINE inline __attribute__((always_inline))
#define TURING_UNROLL _Pragma("GCC unroll 16")

namespace turing::cpu {
namespace {

inline constexpr int kLanes = TURING_LANES;

using F32 = float __attribute__((vector_size(4 * kLanes)));
using I32 = int32_t __attribute__((vector_size(4 * kLanes)));
using U32 = uint32_t __attribute__((vector_size(4 * kLanes)));
using I16 = int16_t __attribute__((vector_size(4 * kLanes)));

template <class Vector>
TURING_INLINE Vector load_as(const void* from) {
  Vector vector;
  std::memcpy(&vector, from, sizeof vector);
  return vector;
}

template <class To, class From>
TURING_INLINE To bits_as(From from) {
  return __builtin_bit_cast(To, from);
}

TURING_INLINE F32 load(const float* from) { return load_as<F32>(from); }
TURING_INLINE U32 load(const uint32_t* from) { return load_as<U32>(from); }
TURING_INLINE void store(float* to, F32 vector) { std::memcpy(to, &vector, sizeof vector); }

// The first `count` lanes, or all when there are more. Loading leaves the rest zero.
TURING_INLINE F32 load(const float* from, int count) {
  if (count >= kLanes) return load(from);
  F32 vector{};
  std::memcpy(&vector, from, count * sizeof(float));
  return vector;
}

TURING_INLINE void store(float* to, F32 vector, int count) {
  if (count >= kLanes) return store(to, vector);
  std::memcpy(to, &vector, count * sizeof(float));
}

TURING_INLINE F32 broadcast(float value) { return value - F32{}; }
TURING_INLINE I32 broadcast(int32_t value) { return value - I32{}; }
TURING_INLINE U32 broadcast(uint32_t value) { return value - U32{}; }
TURING_INLINE F32 as_floats(I32 vector) { return __builtin_convertvector(vector, F32); }

// For scalars and vectors alike.
inline constexpr auto larger = [](auto a, auto b) __attribute__((always_inline)) { return a > b ? a : b; };
inline constexpr auto smaller = [](auto a, auto b) __attribute__((always_inline)) { return a < b ? a : b; };
inline constexpr auto plus = [](auto a, auto b) __attribute__((always_inline)) { return a + b; };

template <int... Lane>
constexpr I32 lane_numbers(std::integer_sequence<int, Lane...>) {
  return I32{Lane...};
}
inline constexpr I32 kLaneNumbers = lane_numbers(std::make_integer_sequence<int, kLanes>{});

template <int Distance, class Vector, int... Lane>
TURING_INLINE Vector swap_lanes(Vector vector, std::integer_sequence<int, Lane...>) {
  return __builtin_shufflevector(vector, vector, (Lane ^ Distance)...);
}

// Combines the lanes pairwise, in a fixed order.
template <int Distance = kLanes / 2, class Vector, class Combine>
TURING_INLINE auto reduce(Vector vector, Combine combine) {
  if constexpr (Distance == 0) {
    return vector[0];
  } else {
    const Vector swapped = swap_lanes<Distance>(vector, std::make_integer_sequence<int, kLanes>{});
    return reduce<Distance / 2>(combine(vector, swapped), combine);
  }
}

// Calls `body.operator()<count>()`, for a count from 1 to Most.
template <int Most, class Body>
TURING_INLINE void with_count(int count, const Body& body) {
  if constexpr (Most > 1) {
    if (count < Most) return with_count<Most - 1>(count, body);
  }
  body.template operator()<Most>();
}

}  // namespace
}  // namespace turing::cpu
