// Products of many tokens, which take as long as their arithmetic. A block stages its tokens in shared
// memory a chunk at a time; each of its warps decodes one panel in registers and multiplies all of them.
// Where that makes too few blocks, several share out the chunks, and a second kernel adds their sums in
// order.
#include <algorithm>

#include "compute/cuda/kernels/panel.cuh"

namespace turing::cuda {
namespace {

constexpr int kWarps = 8;
constexpr int kMaxGroups = kFragmentTokens / kGroupTokens;
constexpr int kPrefetchedChunks = 4;
constexpr int kMaxSplitsOfSums = 16;

// Warpgroups leave a chunk's products running into the next chunk, and need two more on their way.
constexpr int stage_count(bool warpgroups) { return warpgroups ? 4 : 2; }

// Decodes the quarters of the chunk in `shares`, and leaves chunk `next` there.
template <class Tile>
class Quarters {
 public:
  using Shares = typename Panel<Tile>::Shares;

  __device__ Quarters(const Panel<Tile>& panel, Shares& shares, int next) : current_(shares) {
    shares = panel.load(next);
  }
  __device__ Decoded operator()(int quarter) const { return decode<Tile>(current_, quarter); }

 private:
  const Shares current_;
};

// Registers cannot hold two chunks of floats, so each quarter is replaced as it is taken. Multiplying by one
// makes a true copy: products that have only been started must not read the registers that are loaded.
template <>
struct Quarters<TileF16> {
  __device__ Decoded operator()(int quarter) const {
    Decoded decoded = decode<TileF16>(shares, quarter);
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      decoded.of[i % 2][i / 2] = scaled(decoded.of[i % 2][i / 2], twice(0x3c00));
      shares.of[i % 2].numbers[i / 2][quarter] =
          load_once(&panel.rows[i % 2][next].numbers[i / 2][quarter][lane_index()]);
    }
    return decoded;
  }

  const Panel<TileF16>& panel;
  Panel<TileF16>::Shares& shares;
  int next;
};

// Each quarter is decoded while the one before it is multiplied.
template <class Tile, int Groups>
__device__ void start_chunk(float (&sums)[2][Groups][4], const Quarters<Tile>& take, const uint4* staged) {
#pragma unroll
  for (int quarter = 0; quarter < kQuarters; ++quarter) {
    Decoded weights = take(quarter);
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

// [split][panel][token][row of both tiles]
__device__ float2* partial_of(const Product& product, int panels, int split, int panel, int token) {
  return reinterpret_cast<float2*>(product.workspace.data()) +
         ((split * panels + panel) * product.input.tokens + token) * kTileRows + lane_index() % kTileRows;
}

template <class Tile, int Groups>
__device__ void multiply_block(const Product& product, int panels) {
  start_next_kernel();
  const int index = blockIdx.y * kWarps + warp_index(), lane = lane_index();
  const Panel<Tile> panel(product, min(index, panels - 1));
  const Fragments& input = product.input;
  const int first_token = blockIdx.x * Groups * kGroupTokens;
  const int begin = blockIdx.z * input.chunks / gridDim.z, end = (blockIdx.z + 1) * input.chunks / gridDim.z;
  auto shares = panel.load(begin);
  for (int chunk = begin + 1; chunk < min(begin + kPrefetchedChunks, end); ++chunk)
    panel.prefetch_chunk(chunk);
  await_inputs();

  const unsigned stages = stage_count(has_warpgroups());
  const auto stage_of = [&](int chunk) {
    return dynamic_shared<uint4>() + chunk % stages * Groups * kGroupFragments;
  };
  const uint4* fragments = fragment_of(input, first_token + warp_index() * kGroupTokens, 0) + lane;
  const auto fetch = [&](int chunk) {
#pragma unroll
    for (int group = 0; group < Groups && chunk < end; group += kWarps) {
      const uint4* from = fragments + (group * input.chunks + chunk) * kGroupFragments;
      uint4* to = stage_of(chunk) + (group + warp_index()) * kGroupFragments + lane;
#pragma unroll
      for (int quarter = 0; quarter < kQuarters; ++quarter)
        start_copy(to + quarter * kLanes, from + quarter * kLanes);
    }
    end_copy_batch();
  };
  for (unsigned chunk = 0; chunk < stages / 2; ++chunk) fetch(begin + chunk);

  float sums[2][Groups][4] = {};
#pragma unroll 1
  for (int chunk = begin; chunk < end; ++chunk) {
    has_warpgroups() ? await_copies<1>() : await_copies<0>();
    __syncthreads();
    fetch(chunk + stages / 2);
    if (chunk + kPrefetchedChunks < end) panel.prefetch_chunk(chunk + kPrefetchedChunks);
    const int next = min(chunk + 1, end - 1);
    if (has_warpgroups()) {
      start_chunk<Tile>(sums, {panel, shares, next}, stage_of(chunk));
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
      if (gridDim.z == 1) {
        panel.write(first + token, lane % kTileRows, some, biases);
        continue;
      }
      float2* partial = partial_of(product, panels, blockIdx.z, index, first + token);
#pragma unroll
      for (int i = 0; i < 8; ++i) {
        if (first + token + 2 * i < input.tokens) partial[2 * i * kTileRows] = some[i];
      }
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

// A block for each panel and sixteen tokens.
__global__ void __launch_bounds__(kWarps* kLanes)
    add_splits_kernel(const __grid_constant__ Product product, int splits) {
  start_next_kernel();
  const Panel<TileF16> panel(product, blockIdx.x);  // only to write, which is the same for every type
  const int token = blockIdx.y * 2 * kWarps + threadIdx.x / kTileRows, row = threadIdx.x % kTileRows;
  const float2 biases = panel.biases(row);
  await_inputs();
  if (token >= product.input.tokens) return;
  float2 total{0, 0};
#pragma unroll 4
  for (int split = 0; split < splits; ++split) {
    const float2 partial = *partial_of(product, gridDim.x, split, blockIdx.x, token);
    total = {total.x + partial.x, total.y + partial.y};
  }
  panel.write(token, row, {total}, biases);
}

template <class Tile, int Groups>
void launch_wide(const Device& device, const Product& product, int splits) {
  const int panels = panel_count(product), tokens = product.input.tokens;
  const dim3 blocks(divide_up(tokens, Groups * kGroupTokens), divide_up(panels, kWarps), splits);
  const int shared_bytes = stage_count(device.capability == 90) * Groups * kGroupFragments * sizeof(uint4);
  launch<wide_kernel<Tile, Groups>>(device, {blocks, kWarps * kLanes, shared_bytes}, product, panels);
  if (splits == 1) return;
  launch<add_splits_kernel>(device, {dim3(panels, divide_up(tokens, 2 * kWarps)), kWarps * kLanes}, product,
                            splits);
}

struct Cut {
  int groups;  // of tokens in a block
  int splits;
};

// The quickest by an estimate whose unit is the time that a block of the most tokens takes for a chunk.
Cut best_cut(const Device& device, const Product& product) {
  const int panels = panel_count(product), tokens = product.input.tokens, chunks = product.input.chunks;
  const size_t floats = static_cast<size_t>(panels) * kPanelRows * tokens;
  const auto estimate = [&](Cut cut) {
    const int blocks = divide_up(panels, kWarps) * divide_up(tokens, cut.groups * kGroupTokens) * cut.splits;
    const double block = (cut.groups == kMaxGroups ? 1 : 0.6) * (divide_up(chunks, cut.splits) + 2);
    const double adding = 1.5 + 1.0 * cut.splits * floats / device.multiprocessors / 16384;
    return divide_up(blocks, device.multiprocessors) * block + (cut.splits > 1 ? adding : 0);
  };
  const int most_splits =
      std::clamp<int>(product.workspace.size() / floats, 1, min(chunks, kMaxSplitsOfSums));
  const int most_groups = device.capability == 90 ? kMaxGroups : kMaxGroups / 2;
  Cut best{most_groups, 1};
  for (int groups = most_groups; groups >= kMaxGroups / 2; groups /= 2) {
    for (int splits = 1; splits <= most_splits; ++splits) {
      if (estimate({groups, splits}) < estimate(best)) best = {groups, splits};
    }
  }
  return best;
}

}  // namespace

void multiply_wide(const Device& device, const Product& product) {
  const Cut cut = best_cut(device, product);
  with_tile(product.factors[0].tiles.type, [&]<class Tile, class>() {
    (cut.groups == kMaxGroups ? launch_wide<Tile, kMaxGroups>
                              : launch_wide<Tile, kMaxGroups / 2>)(device, product, cut.splits);
  });
}

}  // namespace turing::cuda
