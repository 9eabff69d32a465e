#pragma once

#include "compute/cuda/kernels/common.cuh"
#include "compute/cuda/kernels/latent.hpp"

// Entries go from the cache straight into the operands of `mma`, a slab of features at a time: lane 4 * r + c
// holds features 8 * c to 8 * c + 7 of entry r, and the same of heads r and r + 8.
namespace turing::cuda {

inline constexpr int kSlabFeatures = 4 * kEntryAlignment;
inline constexpr int kSlabHeads = 16;
inline constexpr int kSlabEntries = 8;

// Where the row's sequence starts in a table of pages.
__device__ inline int first_page_of(const StepRows& step, int row) {
  int low = 0;
  for (int high = step.sequence_count; high - low > 1;) {
    const int middle = (low + high) / 2;
    (step.sequences[middle].first_row <= row ? low : high) = middle;
  }
  return step.sequences[low].first_page;
}

__device__ inline uint16_t* entry_of(const Entries& entries, int first_page, int entry) {
  return entries.data + entries.shape.place_of(entry, entries.tables + first_page) * entries.stride();
}

__device__ inline int own_feature(int slab) {
  return slab * kSlabFeatures + lane_index() % 4 * kEntryAlignment;
}

// Zeros past the end, here and below.
__device__ inline uint4 load_slab(const uint16_t* entry, int width, int slab) {
  return own_feature(slab) < width ? *reinterpret_cast<const uint4*>(entry + own_feature(slab)) : uint4{};
}

class QuerySlab {
 public:
  QuerySlab() = default;

  // `queries` are [heads, width].
  __device__ QuerySlab(const float* queries, int heads, int width, int slab) {
    const auto side = [&](int head) {
      const auto [a, b] = EightFloats(queries + head * width + own_feature(slab),
                                      head < heads ? width - own_feature(slab) : 0);
      const auto pair = [](float x, float y) { return to_pair(clamp_to_half(x), clamp_to_half(y)); };
      return uint4{pair(a.x, a.y), pair(a.z, a.w), pair(b.x, b.y), pair(b.z, b.w)};
    };
    const uint4 upper = side(lane_index() / 4), lower = side(lane_index() / 4 + 8);
    halves_[0] = {upper.x, lower.x, upper.y, lower.y};
    halves_[1] = {upper.z, lower.z, upper.w, lower.w};
  }

  // products[2 * side + i] is of this lane's head on that side, and of entry 2 * c + i.
  __device__ void multiply(float (&products)[4], uint4 entries) const {
    mma(products, halves_[0], entries.x, entries.y);
    mma(products, halves_[1], entries.z, entries.w);
  }

 private:
  uint4 halves_[2];
};

}  // namespace turing::cuda
