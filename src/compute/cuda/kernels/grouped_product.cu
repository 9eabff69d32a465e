// Products of experts. A block takes one group of picks, and each of its warps a share of one panel's chunks:
// a part of them when decoding, so that few experts fill the device, and all of them in a prompt, so that the
// warps find each other's inputs in the first-level cache.
#include "compute/cuda/kernels/mixing.hpp"
#include "compute/cuda/kernels/panel.cuh"

namespace turing::cuda {
namespace {

constexpr int kWarps = 4;  // three such blocks have the registers for a whole group's sums
constexpr int kMaxGroups = PickGroup::kMaxPicks / kGroupTokens;
constexpr int kWarpOutputs = PickGroup::kMaxPicks * kTileRows;
constexpr int kPrefetchedChunks = 3;

// Leaves the sums over chunks `first`, `first + step` and so on in `to`, as [pick][row].
template <class Tile, int Groups>
__device__ void multiply_share(float2* to, const GroupedProduct& product, const PickGroup& picks,
                               const TileRows<Tile>& weights, int first, int step) {
  const Fragments& input = product.input;
  for (int i = 1; i < kPrefetchedChunks && first + i * step < input.chunks; ++i)
    weights.prefetch_chunk(first + i * step);

  // Lanes without a pick repeat the last one.
  const int lane = lane_index(), rank = picks.first_rank + min(lane, picks.count - 1);
  const int token = product.tokens != nullptr ? product.tokens[rank] : rank - product.first_rank;
  const float scale = input.scales[token];
  uint32_t starts[Groups];  // narrower than pointers, for the registers' sake
#pragma unroll
  for (int group = 0; group < Groups; ++group) {
    const int own = __shfl_sync(~0U, token, group * kGroupTokens + lane / 4);
    starts[group] = fragment_of(input, own, lane % 4 * 32) - input.data;
  }

  float sums[2][Groups][4] = {};
#pragma unroll 1
  for (int chunk = first; chunk < input.chunks; chunk += step) {
    const auto shares = weights.load(chunk);
    if (chunk + kPrefetchedChunks * step < input.chunks)
      weights.prefetch_chunk(chunk + kPrefetchedChunks * step);
    multiply_chunk<Tile>(sums, shares, [&](int group, int quarter) {
      return (input.data + (starts[group] + chunk * kGroupFragments))[quarter * kLanes];
    });
  }
#pragma unroll
  for (int group = 0; group < Groups; ++group) {
    const int pick = group * kGroupTokens + lane % 4 * 2;
    const float2 scales{__shfl_sync(~0U, scale, pick), __shfl_sync(~0U, scale, pick + 1)};
    put_group(to + group * kGroupTokens * kTileRows, sums, group, scales);
  }
}

template <class Tile>
__global__ void __launch_bounds__(kWarps* kLanes, sizeof(Tile) < sizeof(TileQ8_0) ? 3 : 2)
    grouped_kernel(const __grid_constant__ GroupedProduct product, int splits) {
  start_next_kernel();
  await_inputs();  // even the weights are not known before
  const PickGroup picks = product.groups[blockIdx.y];
  if (picks.count == 0) return;
  const GroupedProduct::Factor& factor = product.factors[blockIdx.z];
  const int warp = warp_index(), split = warp % splits, chunks = product.input.chunks;
  const int first_row = (blockIdx.x * kWarps + warp) / splits * kPanelRows;
  const bool has_rows = first_row < product.rows;

  float2* shared = dynamic_shared<float2>();  // [warp][pick][row]
  if (has_rows) {
    const Tile* upper =
        tile_row<Tile>({picks.weights + factor.offset, product.type, product.rows, chunks}, first_row);
    const TileRows<Tile> weights{{upper, upper + chunks}};
    float2* own = shared + warp * kWarpOutputs;
    if (picks.count <= kGroupTokens) {
      multiply_share<Tile, 1>(own, product, picks, weights, split, splits);
    } else {
      multiply_share<Tile, kMaxGroups>(own, product, picks, weights, split, splits);
    }
  }
  __syncthreads();

  // A lane for each of the panel's rows.
  const int row = first_row + lane_index();
  if (row >= product.rows) return;
  const float bias = factor.biases != nullptr ? factor.biases[picks.expert * product.rows + row] : 0;
  const float* parts = reinterpret_cast<const float*>(shared + (warp - split) * kWarpOutputs) +
                       lane_index() % kTileRows * 2 + lane_index() / kTileRows;
#pragma unroll 1
  for (int pick = split; pick < picks.count; pick += splits) {
    float total = 0;
#pragma unroll 1
    for (int other = 0; other < splits; ++other)
      total += parts[2 * (other * kWarpOutputs + pick * kTileRows)];
    factor.output[static_cast<ptrdiff_t>(picks.first_rank + pick) * product.rows + row] = total + bias;
  }
}

}  // namespace

void multiply_groups(const Device& device, const GroupedProduct& product, int groups, int most_splits) {
  int splits = kWarps;
  while (splits > 1 && (splits > most_splits || splits > product.input.chunks)) splits /= 2;
  const dim3 blocks(divide_up(divide_up(product.rows, kPanelRows) * splits, kWarps), groups,
                    product.factors[1].output != nullptr ? 2 : 1);
  with_tile(product.type, [&]<class Tile, class>() {
    launch<grouped_kernel<Tile>>(device, {blocks, kWarps * kLanes, kWarps * kWarpOutputs * sizeof(float2)},
                                 product, splits);
  });
}

}  // namespace turing::cuda
