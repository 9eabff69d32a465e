// Products of many tokens, which take as long as their arithmetic. A block stages its tokens in shared
// memory a chunk at a time; each of its warps decodes one panel in registers and multiplies all of them.
#include "compute/cuda/kernels/panel.cuh"

namespace turing::cuda {
namespace {

constexpr int kWarps = 8;
constexpr int kMaxGroups = kFragmentTokens / kGroupTokens;
constexpr int kPrefetchedChunks = 4;

// Warpgroups leave a chunk's products running into the next chunk, and need two more on their way.
constexpr int stage_count(bool warpgroups) { return warpgroups ? 4 : 2; }

// Each quarter is decoded while the one before it is multiplied.
template <class Tile, int Groups>
__device__ void start_chunk(float (&sums)[2][Groups][4], const typename Panel<Tile>::Shares& shares,
                            const uint4* staged) {
#pragma unroll
  for (int quarter = 0; quarter < kQuarters; ++quarter) {
    Decoded weights = decode<Tile>(shares, quarter);
#pragma unroll
    for (int i = 0; i < 4; ++i) pin(weights.of[i % 2][i / 2]);
    begin_mma_batch();
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const int pair = 4 * quarter + i / 2 * 2;
      start_mma(sums[i % 2], weights.of[i % 2][i / 2], staged + pair / 8 * kGroupFragments / 2 + pair % 8);
    }
    end_mma_batch();
    await_mmas<1>();
  }
}

template <class Tile, int Groups>
__device__ void multiply_block(const Product& product, int panels) {
  start_next_kernel();
  const int index = blockIdx.y * kWarps + warp_index(), lane = lane_index();
  const Panel<Tile> panel(product, min(index, panels - 1));
  const Fragments& input = product.input;
  const int first_token = blockIdx.x * Groups * kGroupTokens;
  auto shares = panel.load(0);
  for (int chunk = 1; chunk < min(kPrefetchedChunks, input.chunks); ++chunk) panel.prefetch_chunk(chunk);
  await_inputs();

  const unsigned stages = stage_count(has_warpgroups());
  const auto stage_of = [&](int chunk) {
    return dynamic_shared<uint4>() + chunk % stages * Groups * kGroupFragments;
  };
  const uint4* fragments = fragment_of(input, first_token + warp_index() * kGroupTokens, 0) + lane;
  const auto fetch = [&](int chunk) {
#pragma unroll
    for (int group = 0; group < Groups && chunk < input.chunks; group += kWarps) {
      const uint4* from = fragments + (group * input.chunks + chunk) * kGroupFragments;
      uint4* to = stage_of(chunk) + (group + warp_index()) * kGroupFragments + lane;
#pragma unroll
      for (int quarter = 0; quarter < kQuarters; ++quarter)
        start_copy(to + quarter * kLanes, from + quarter * kLanes);
    }
    end_copy_batch();
  };
  for (unsigned chunk = 0; chunk < stages / 2; ++chunk) fetch(chunk);

  float sums[2][Groups][4] = {};
#pragma unroll 1
  for (int chunk = 0; chunk < input.chunks; ++chunk) {
    has_warpgroups() ? await_copies<1>() : await_copies<0>();
    __syncthreads();
    fetch(chunk + stages / 2);
    if (chunk + kPrefetchedChunks < input.chunks) panel.prefetch_chunk(chunk + kPrefetchedChunks);
    const int next = min(chunk + 1, input.chunks - 1);
    if (has_warpgroups()) {
      const auto current = shares;
      shares = panel.load(next);
      start_chunk<Tile>(sums, current, stage_of(chunk));
    } else {
      const uint4* staged = stage_of(chunk) + lane;
      multiply_chunk<Tile>(sums, shares, [&](int group, int quarter) {
        return staged[group * kGroupFragments + quarter * kLanes];
      });
      shares = panel.load(next);
    }
  }
  await_mmas<0>();
#pragma unroll
  for (int i = 0; i < 2 * Groups * 4; ++i) pin(sums[i % 2][i / 8][i / 2 % 4]);

  // Through shared memory, so that the writes are whole lines and their code is a loop.
  __syncthreads();
  constexpr int kRoundGroups = Groups / 2, kRoundTokens = kRoundGroups * kGroupTokens;
  float2* shared = dynamic_shared<float2>() + warp_index() * kRoundTokens * kTileRows;
  const float2 biases = panel.biases(lane % kTileRows);
#pragma unroll
  for (int round = 0; round < 2; ++round) {
    const int first = first_token + round * kRoundTokens;
#pragma unroll
    for (int group = 0; group < kRoundGroups; ++group) {
      const float2 scales =
          reinterpret_cast<const float2*>(input.scales + first + group * kGroupTokens)[lane % 4];
      put_group(shared + group * kGroupTokens * kTileRows, sums, round * kRoundGroups + group, scales);
    }
    __syncwarp();
#pragma unroll 1
    for (int token = lane / kTileRows; token < kRoundTokens && index < panels; token += 16) {
      float2 some[8];
#pragma unroll
      for (int i = 0; i < 8; ++i) some[i] = shared[(token + 2 * i) * kTileRows + lane % kTileRows];
      panel.write(first + token, lane % kTileRows, some, biases);
    }
    __syncwarp();
  }
}

// Only warpgroups are fast enough for decoding to matter, and so to need the larger block of tokens.
template <class Tile, int Groups>
__global__ void __launch_bounds__(kWarps* kLanes, 1)
    wide_kernel(const __grid_constant__ Product product, int panels) {
  if (has_warpgroups() || Groups < kMaxGroups) multiply_block<Tile, Groups>(product, panels);
}

template <class Tile, int Groups>
void launch_wide(const Device& device, const Product& product) {
  const int panels = panel_count(product);
  const dim3 blocks(divide_up(product.input.tokens, Groups * kGroupTokens), divide_up(panels, kWarps));
  const int shared_bytes = stage_count(device.capability == 90) * Groups * kGroupFragments * sizeof(uint4);
  launch<wide_kernel<Tile, Groups>>(device, {blocks, kWarps * kLanes, shared_bytes}, product, panels);
}

}  // namespace

void multiply_wide(const Device& device, const Product& product) {
  // Blocks of half the tokens take more than half the time, but may leave fewer multiprocessors idle.
  const auto waves = [&](int tokens) {
    const int blocks = divide_up(panel_count(product), kWarps) * divide_up(product.input.tokens, tokens);
    return divide_up(blocks, device.multiprocessors);
  };
  const bool halves = 60 * waves(kFragmentTokens / 2) < 100 * waves(kFragmentTokens);
  with_tile(product.factors[0].tiles.type, [&]<class Tile, class>() {
    if constexpr (sizeof(Tile) < sizeof(TileF16)) {
      if (device.capability == 90 && !halves) return launch_wide<Tile, kMaxGroups>(device, product);
    }
    launch_wide<Tile, kMaxGroups / 2>(device, product);
  });
}

}  // namespace turing::cuda
