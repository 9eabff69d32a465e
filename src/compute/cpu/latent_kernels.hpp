#pragma once

#include <cstddef>

#include "base/half.hpp"

// What one thread does with one piece of an operation on entries, compiled for each instruction set. Heads go
// through in bundles, a lane each, so that every entry is read once for all of them.
namespace turing::cpu {

inline constexpr int kMaxBundleHeads = 32;
// A row's entries are taken in segments of this many, whoever computes them.
inline constexpr int kSegmentEntries = 128;
// Between entries that are widened to floats. Without it, a tile's rows would all fall in one cache set.
inline constexpr int kWidenedGap = 32;

struct EntrySegment {
  const Half* const* entries;
  int count;
  int width;
  float* room;  // [kSegmentEntries, width + kWidenedGap]
};

// A bundle's softmax over some entries, before its division, is [kPartialRows + value width, bundle]: the
// largest scores, the sums of exp(score - peak), and then the sums of that times each feature.
inline constexpr int kPartialRows = 2;

struct PoolMember {
  const Half* values;
  const Half* gates;
  const float* bias;
};

struct LatentKernels {
  int bundle;  // heads

  // `queries` is [width, bundle], scaled.
  void (*attend)(float* partial, const EntrySegment& segment, const float* queries, int value_width);
  void (*fold)(float* total, const float* partial, int value_width);
  // `queries` is [bundles, width, bundle], and `weights` [bundles, bundle].
  void (*score)(float* scores, const EntrySegment& segment, const float* queries, const float* weights,
                int bundles);
  void (*pool)(float* out, const PoolMember* members, int count, int width);
};

}  // namespace turing::cpu
