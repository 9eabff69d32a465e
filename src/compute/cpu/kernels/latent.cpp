// Compiled once for each instruction set, under the name TURING_KERNELS.
#include <cfloat>

#include "compute/cpu/kernels/elementwise.hpp"
#include "compute/cpu/kernels/float_tile.hpp"
#include "compute/cpu/latent_kernels.hpp"

namespace turing::cpu {
namespace {

static_assert(kTileWidth <= kMaxBundleHeads);

// out[r] = sum over k of a[r * row_stride + k * depth_stride] * b[k], where rows of `out` and `b` are
// bundles.
template <int Count>
TURING_INLINE void multiply_tile(float* out, const float* a, size_t row_stride, size_t depth_stride,
                                 const float* b, int depth) {
  F32 sums[Count][2] = {};
  for (int k = 0; k < depth; ++k)
    add_float_products(sums, a + k * depth_stride, row_stride, b + k * kTileWidth, 0, 1);
  TURING_UNROLL
  for (int r = 0; r < Count; ++r) {
    store(out + r * kTileWidth, sums[r][0]);
    store(out + r * kTileWidth + kLanes, sums[r][1]);
  }
}

void multiply(float* out, int rows, const float* a, size_t row_stride, size_t depth_stride, const float* b,
              int depth) {
  int r = 0;
  for (; r + kFloatTile <= rows; r += kFloatTile)
    multiply_tile<kFloatTile>(out + r * kTileWidth, a + r * row_stride, row_stride, depth_stride, b, depth);
  for (; r < rows; ++r)
    multiply_tile<1>(out + r * kTileWidth, a + r * row_stride, row_stride, depth_stride, b, depth);
}

// Returns the distance between entries in the segment's room.
size_t widen(const EntrySegment& segment) {
  const size_t stride = (segment.width + kWidenedGap - 1) / 16 * 16;
  for (int entry = 0; entry < segment.count; ++entry) {
    for (int i = 0; i < segment.width; i += kLanes)
      store(segment.room + entry * stride + i, load(segment.entries[entry] + i));
  }
  return stride;
}

void attend(float* partial, const EntrySegment& segment, const float* queries, int value_width) {
  alignas(64) float weights[kSegmentEntries * kTileWidth];
  const size_t stride = widen(segment);
  multiply(weights, segment.count, segment.room, stride, 1, queries, segment.width);
  const int end = segment.count * kTileWidth;
  for (int lane = 0; lane < kTileWidth; lane += kLanes) {
    F32 peak = broadcast(-FLT_MAX), sum{};
    for (int i = lane; i < end; i += kTileWidth) peak = larger(load(weights + i), peak);
    for (int i = lane; i < end; i += kTileWidth) {
      const F32 weight = exponential(load(weights + i) - peak);
      store(weights + i, weight);
      sum += weight;
    }
    store(partial + lane, peak);
    store(partial + kTileWidth + lane, sum);
  }
  multiply(partial + kPartialRows * kTileWidth, value_width, segment.room, 1, stride, weights, segment.count);
}

void fold(float* total, const float* partial, int value_width) {
  for (int lane = 0; lane < kTileWidth; lane += kLanes) {
    const F32 peak = larger(load(total + lane), load(partial + lane));
    const F32 kept = exponential(load(total + lane) - peak), added = exponential(load(partial + lane) - peak);
    store(total + lane, peak);
    for (int i = kTileWidth + lane; i < (kPartialRows + value_width) * kTileWidth; i += kTileWidth)
      store(total + i, multiply_add(load(partial + i), added, load(total + i) * kept));
  }
}

void score(float* scores, const EntrySegment& segment, const float* queries, const float* weights,
           int bundles) {
  alignas(64) float products[kSegmentEntries * kTileWidth];
  F32 sums[kSegmentEntries] = {};
  const size_t stride = widen(segment);
  for (int bundle = 0; bundle < bundles; ++bundle, weights += kTileWidth) {
    multiply(products, segment.count, segment.room, stride, 1, queries + bundle * segment.width * kTileWidth,
             segment.width);
    for (int entry = 0; entry < segment.count; ++entry) {
      for (int lane = 0; lane < kTileWidth; lane += kLanes) {
        const F32 product = larger(load(products + entry * kTileWidth + lane), F32{});
        sums[entry] = multiply_add(product, load(weights + lane), sums[entry]);
      }
    }
  }
  for (int entry = 0; entry < segment.count; ++entry) scores[entry] = reduce(sums[entry], plus);
}

void pool(float* out, const PoolMember* members, int count, int width) {
  for (int i = 0; i < width; i += kLanes) {
    const auto gate = [&](int m) {
      return load(members[m].gates + i) + load(members[m].bias + i, width - i);
    };
    F32 peak = broadcast(-FLT_MAX), total{}, sum{};
    for (int m = 0; m < count; ++m) peak = larger(gate(m), peak);
    for (int m = 0; m < count; ++m) {
      const F32 weight = exponential(gate(m) - peak);
      total += weight;
      sum = multiply_add(weight, load(members[m].values + i), sum);
    }
    store(out + i, sum / total, width - i);
  }
}

}  // namespace

extern const LatentKernels TURING_KERNELS{kTileWidth, attend, fold, score, pool};

}  // namespace turing::cpu
