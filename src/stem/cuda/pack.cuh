#pragma once

#include "stem/cuda/job.cuh"

// Puts the weights in the tensor cores' order. Every call does so anew, so no packed copy can go stale.
namespace turing::stem {

inline constexpr int kPackWarps = 16;

// An output's weights, as words: floats, or four bytes each.
struct Column {
  const uint32_t* words;
  size_t stride;
  int depth;  // 0 for an output that only fills its tile

  // This lane's share of a step.
  __device__ void read(uint32_t (&share)[4], int step) const {
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const int index = (step * kStepVectors + threadIdx.x % 4) * 4 + i;
      share[i] = index < depth ? words[index * stride] : 0;
    }
  }

  __device__ void read(float (&share)[4], int step) const {
    uint32_t bits[4];
    read(bits, step);
#pragma unroll
    for (int i = 0; i < 4; ++i) share[i] = __uint_as_float(bits[i]);
  }
};

// The scales of a lane's two columns of floats. The whole block calls it.
__device__ inline void find_scales(Scale (&scales)[2], const Column (&columns)[2], int steps) {
  __shared__ float peaks[kTileOutputs][kPackWarps * 4 + 4];
  float peak[2] = {};
  for (int step = warp_index(); step < steps; step += kPackWarps) {
    float shares[2][4];
#pragma unroll
    for (int half = 0; half < 2; ++half) columns[half].read(shares[half], step);
#pragma unroll
    for (int half = 0; half < 2; ++half) peak[half] = peak_of(shares[half], peak[half]);
  }
#pragma unroll
  for (int half = 0; half < 2; ++half)
    peaks[own_row() + 8 * half][warp_index() * 4 + threadIdx.x % 4] = peak[half];
  __syncthreads();
#pragma unroll
  for (int half = 0; half < 2; ++half) {
#pragma unroll
    for (int warp = 0; warp < kPackWarps; ++warp)
      peak[half] = fmaxf(peak[half], peaks[own_row() + 8 * half][warp * 4 + threadIdx.x % 4]);
    for (int lanes = 1; lanes < 4; lanes *= 2)
      peak[half] = fmaxf(peak[half], __shfl_xor_sync(~0U, peak[half], lanes));
    scales[half] = Floats::scale_for(peak[half]);
  }
}

// A block for each tile, of the depthwise layer and then of the pointwise one.
template <class Format>
__global__ void __launch_bounds__(kPackWarps* kLanes) pack_weights(const __grid_constant__ Job job) {
  cuda::start_next_kernel();
  const Stem& stem = job.stem;
  const bool is_first = static_cast<int>(blockIdx.x) < job.depthwise.tiles;
  const int tile = blockIdx.x - (is_first ? 0 : job.depthwise.tiles);
  const Layer& layer = is_first ? stem.depthwise : stem.pointwise;
  const PackedLayer& packed = is_first ? job.depthwise : job.pointwise;
  const int inputs = is_first ? stem.kernel * stem.kernel : job.features;
  const int outputs = is_first ? job.features : stem.width;
  const Filters filters = filters_of(stem, tile);

  Column columns[2] = {};
  Finish finishes[2] = {};
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const int row = own_row() + 8 * half, output = is_first ? filters.first + row : output_of(tile, row);
    if (is_first ? row >= filters.count : output >= outputs) continue;
    columns[half] = {static_cast<const uint32_t*>(layer.weights) + output, static_cast<size_t>(outputs),
                     kIsBytes<Format> ? divide_up(inputs, 4) : inputs};
    if (kIsBytes<Format>) finishes[half].linear.x = layer.scales[output];
    if (is_first) continue;
    finishes[half].linear.y = stem.bias[output];
    if (stem.norm_weight == nullptr) continue;
    finishes[half].norm = {stem.norm_weight[output], stem.norm_bias[output]};
  }

  [[maybe_unused]] Scale scales[2];
  if constexpr (!kIsBytes<Format>) find_scales(scales, columns, packed.steps);
  for (int step = warp_index(); step < packed.steps; step += kPackWarps) {
    uint4 rows[2];
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      std::conditional_t<kIsBytes<Format>, uint32_t, float> share[4];
      columns[half].read(share, step);
      if constexpr (kIsBytes<Format>) {
        rows[half] = {share[0], share[1], share[2], share[3]};
      } else {
        rows[half] = Floats::encode(share, scales[half].factor);
      }
    }
    uint4* fragment = is_first ? packed.at(tile, step) : packed.at<kWarpTiles>(tile, step);
    fragment[0] = {rows[0].x, rows[1].x, rows[0].y, rows[1].y};
    fragment[kLanes] = {rows[0].z, rows[1].z, rows[0].w, rows[1].w};
  }
  if (warp_index() != 0 || threadIdx.x % 4 != 0) return;
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    if constexpr (!kIsBytes<Format>) finishes[half].linear.x = scales[half].unit;
    packed.finish(tile, own_row() + 8 * half) = finishes[half];
  }
}

}  // namespace turing::stem
