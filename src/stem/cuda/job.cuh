#pragma once

#include "base/arithmetic.hpp"
#include "stem/cuda/formats.cuh"
#include "stem/stem.hpp"

// A block takes a strip of consecutive patches from pixels to tokens. In the products a warp has some outputs
// of every patch. Between them, a crew of 16 lanes has a patch, or one in each of `Rounds` rounds.
namespace turing::stem {

inline constexpr int kWarps = 12, kThreads = kWarps * kLanes;
inline constexpr int kCrewLanes = 16, kCrews = kThreads / kCrewLanes;
inline constexpr int kChunk = 4 * kCrewLanes;  // the values that a crew holds at once

// In the pointwise layer.
inline constexpr int kWarpTiles = 4, kWarpOutputs = kWarpTiles * kTileOutputs;
inline constexpr int kPassOutputs = kWarps * kWarpOutputs;

// The factors (x) and biases (y) that follow an output's sum. Outputs that only fill a tile have zeros.
struct alignas(16) Finish {
  float2 linear, norm;
};

inline constexpr int kFragmentVectors = 2 * kLanes;  // of a tile, in one step

struct PackedLayer {
  uint4* fragments;  // [tiles / Together, steps, Together, 2, kLanes]
  Finish* finishes;  // [tiles, kTileOutputs]
  int tiles;
  int steps;

  // This lane's `Fragment::first`, in a layer of which a warp reads `Together` tiles side by side.
  template <int Together = 1>
  __device__ uint4* at(unsigned tile, int step) const {
    const size_t index = (static_cast<size_t>(tile / Together) * steps + step) * Together + tile % Together;
    return fragments + index * kFragmentVectors + lane_index();
  }
  __device__ Finish& finish(int tile, int row) const { return finishes[tile * kTileOutputs + row]; }
};

__device__ inline Fragment load_fragment(const uint4* first) {
  return {load_vector(first), load_vector(first + kLanes)};
}

struct Job {
  Stem stem;
  Images images;
  float* tokens;
  int patches;  // in the whole batch
  int grid_rows, grid_columns;
  bool aligned_pixels, aligned_tokens;  // each four can be moved at once

  PackedLayer depthwise, pointwise;
  int last_pass;  // the first output of the pointwise layer's last pass
  int features;
  int feature_quads;        // to the end of a chunk
  int second_buffer;        // of windows, in the tail of shared memory
  uint4* spilled_features;  // each block's, if shared memory cannot hold them; or null
};

// A tile of the depthwise layer has filters of one plane.
struct Filters {
  int plane, first, count;
};

__device__ inline Filters filters_of(const Stem& stem, int tile) {
  int plane = 0, first = 0;
#pragma unroll
  for (int before = 0; before + 1 < kPlanes; ++before) {
    const int tiles = divide_up(stem.ranks[before], kTileOutputs);
    if (tile < tiles) break;
    tile -= tiles;
    first += stem.ranks[plane++];
  }
  return {plane, first + tile * kTileOutputs, stem.ranks[plane] - tile * kTileOutputs};
}

// The pointwise layer's outputs are dealt so that a lane's rows of two tiles are four neighbours in a token.
__device__ inline int output_of(int tile, int row) {
  return tile / 2 * 32 + row % 8 * 4 + tile % 2 * 2 + row / 8;
}

// The head of a block's shared memory. Its tail holds the strip's features and a second buffer of windows.
template <class Format, int Rounds>
struct Shared {
  static constexpr int kPatches = Rounds * kCrews, kGroups = kPatches / kGroupPatches;
  static constexpr int kChunkSteps = kChunk / Format::kStepInputs;
  static constexpr int kPlaneVectors = kChunkSteps * Inputs<kPatches>::kStep,
                       kWindowVectors = kPlanes * kPlaneVectors;
  static constexpr int kShares = kThreads / 4;

  union {
    uint4 windows[kWindowVectors];  // on each plane, a chunk of each patch's taps
    struct {
      Finish finishes[kPassOutputs];
      float shares[kPatches][kShares + 8];  // of a sum over a token; padded against bank conflicts
    } pass;
  };
  float colour[kPlanes][4], gain;  // rows of four, for one load each
  float window_units[2][kPatches], feature_units[kPatches];
  // For the norm: of this pass's outputs, and of all so far.
  float pass_means[kPatches], means[kPatches], squares[kPatches], inverse_deviations[kPatches];

  __device__ float normalised(float value, int patch, float2 norm) const {
    return fmaf((value - means[patch]) * inverse_deviations[patch], norm.x, norm.y);
  }

  __device__ uint4* tail() { return reinterpret_cast<uint4*>(this + 1); }
  __device__ Inputs<kPatches> plane(const Job& job, int buffer, int index) {
    return {(buffer == 0 ? windows : tail() + job.second_buffer) + index * kPlaneVectors};
  }
};

// A warp's two crews take turns by fours, so that eight lanes read neighbouring patches' pixels in one line.
__device__ inline int crew_lane() { return threadIdx.x % 4 + threadIdx.x % kLanes / 8 * 4; }
__device__ inline int crew_patch(int round) {
  return round * kCrews + warp_index() * 2 + threadIdx.x / 4 % 2;
}

template <class Combine>
__device__ float crew_reduce(float value, const Combine& combine) {
#pragma unroll
  for (int lanes = 1; lanes < kLanes; lanes *= 2) {
    if (lanes != 4) value = combine(value, __shfl_xor_sync(~0U, value, lanes));
  }
  return value;
}

__device__ inline float crew_max(float value) {
  return crew_reduce(value, [](float a, float b) { return fmaxf(a, b); });
}

__device__ inline float crew_sum(float value) {
  return crew_reduce(value, [](float a, float b) { return a + b; });
}

}  // namespace turing::stem
