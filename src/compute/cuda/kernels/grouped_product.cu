// Products of experts, and of other matrices that each have inputs of their own. A block takes one group of
// picks. In a narrow step its warps share out one panel's chunks, so that a few experts fill the device. In a
// wide one each has a panel, and they stage the picks in shared memory a chunk at a time.
#include <algorithm>

#include "compute/cuda/kernels/gating.cuh"
#include "compute/cuda/kernels/mixing.hpp"
#include "compute/cuda/kernels/panel.cuh"

namespace turing::cuda {
namespace {

constexpr int kNarrowWarps = 8;
constexpr int kWarpsToFill = 24;  // of a multiprocessor
constexpr int kWideWarps = 4;
constexpr int kWideGroups = kWidePicks / kGroupTokens;
constexpr int kStageFragments = kWideGroups * kGroupFragments;
constexpr int kPrefetchedChunks = 4;  // in wide steps; narrow ones are quickest with two
static_assert(kNarrowPicks == kGroupTokens);

constexpr int panel_rows(const GroupedProduct& product) { return product.is_gated ? kTileRows : kPanelRows; }

// A block's picks, and one panel of their expert.
class Job {
 public:
  // Waits for the inputs, unless the groups are known without them.
  __device__ Job(const GroupedProduct& product, int most_picks, int panel)
      : product_(product), first_row_(panel * panel_rows(product)) {
    if (product.follows_sorting) await_inputs();
    start_next_kernel();
    if (product.groups != nullptr) {
      // Past the first-level cache, which may not have heard of the sorting, and so only once for a block.
      __shared__ PickGroup group;
      if (threadIdx.x < sizeof group / sizeof(int)) {
        reinterpret_cast<int*>(&group)[threadIdx.x] =
            reinterpret_cast<const volatile int*>(product.groups + blockIdx.y)[threadIdx.x];
      }
      __syncthreads();
      picks_ = group;
    } else {
      const ExpertArray& all = product.in_turn;
      const int expert = blockIdx.y % all.count, done = blockIdx.y / all.count * most_picks;
      picks_ = {all.first + expert * all.stride, expert, done * all.count + expert,
                min(product.input.tokens / all.count - done, most_picks)};
    }
  }

  __device__ int count() const { return picks_.count; }
  // Picks past the last repeat it.
  __device__ int rank_of(int pick) const {
    return picks_.first_rank +
           min(pick, count() - 1) * (product_.groups != nullptr ? 1 : product_.in_turn.count);
  }
  __device__ int token_of(int pick) const {
    return product_.tokens != nullptr ? product_.tokens[rank_of(pick)] : rank_of(pick) - product_.first_rank;
  }

  // A panel past the last repeats the first.
  template <class Tile>
  __device__ TileRows<Tile> weights() const {
    const int chunks = product_.input.chunks;
    const auto row = [&](const GroupedProduct::Factor& factor) {
      return tile_row<Tile>({picks_.weights + factor.offset, product_.type, product_.rows, chunks},
                            first_row_ < product_.rows ? first_row_ : 0);
    };
    const Tile* first = row(product_.factors[0]);
    return {{first, product_.is_gated ? row(product_.factors[1]) : first + chunks}};
  }

  // Of this lane's row of both tiles, here and below.
  __device__ float2 biases() const {
    const auto bias = [&](const GroupedProduct::Factor& factor, int at) {
      return factor.biases != nullptr && at < product_.rows
                 ? factor.biases[picks_.expert * product_.rows + at]
                 : 0;
    };
    const auto& [first, second] = product_.factors;
    return {bias(first, row()), product_.is_gated ? bias(second, row()) : bias(first, row() + kTileRows)};
  }

  // Returns the first number that it wrote, or 0.
  __device__ float write(int pick, float2 sums, float2 biases) const {
    if (pick >= count() || row() >= product_.rows) return 0;
    float* target = product_.output + static_cast<size_t>(rank_of(pick)) * product_.output_stride + row();
    if (product_.is_gated)
      return *target = gated<sigmoid_gate>(product_.gating, sums.x + biases.x, sums.y + biases.y);
    if (row() + kTileRows < product_.rows) target[kTileRows] = sums.y + biases.y;
    return *target = sums.x + biases.x;
  }

 private:
  __device__ int row() const { return first_row_ + lane_index() % kTileRows; }

  const GroupedProduct& product_;
  int first_row_;
  PickGroup picks_;
};

// A sum has parts of `length` chunks, which are added in order. How many of them one warp takes changes no
// bit.
struct Parts {
  int count;
  int length;
  int each;
};

// Three blocks have the registers for these.
template <class Tile>
constexpr bool kIsLight = sizeof(Tile) <= sizeof(TileQ4_K) && !std::is_same_v<Tile, TileQ3_K>;

template <class Tile>
__global__ void __launch_bounds__(kNarrowWarps* kLanes, kIsLight<Tile> ? 3 : 2)
    narrow_groups_kernel(const __grid_constant__ GroupedProduct product, Parts parts) {
  const Job job(product, kNarrowPicks, blockIdx.x);
  if (job.count() == 0) return;
  const Fragments& input = product.input;
  const int lane = lane_index(), warp = warp_index(), warps = warp_count();
  const int begin = warp * parts.each * parts.length,
            end = min(begin + parts.each * parts.length, input.chunks);
  const TileRows<Tile> weights = job.weights<Tile>();
  auto shares = weights.load(begin);
  if (begin + 1 < end) weights.prefetch_chunk(begin + 1);
  if (!product.follows_sorting) await_inputs();

  const int token = job.token_of(lane / 4), own_column = lane % 4 * 32;
  const bool converts = product.floats.data != nullptr;
  const HalfScale scale = converts ? half_scale_for(__uint_as_float(product.peaks[job.rank_of(lane / 4)]))
                                   : HalfScale{input.scales[token]};
  constexpr int kOutputs = kNarrowPicks * kTileRows;
  float2* shared = dynamic_shared<float2>();  // [part][pick][row]
  float2* part_sums = shared + warp * parts.each * kOutputs;
  float sums[2][1][4] = {};
#pragma unroll 1
  for (int chunk = begin, part_end = begin + parts.length; chunk < end; ++chunk) {
    const int column = chunk * kChunkColumns + own_column;
    uint4 fragments[kQuarters] = {};
    if (!converts) {
#pragma unroll
      for (int i = 0; i < kQuarters; ++i) fragments[i] = fragment_of(input, token, column)[i * kLanes];
    } else if (column < product.floats.width) {
      const auto* from = reinterpret_cast<const float4*>(row_of(product.floats, token) + column);
#pragma unroll
      for (int i = 0; i < kQuarters; ++i)
        fragments[i] = to_halves(from[2 * i], from[2 * i + 1], scale.inverse);
    }
    if (chunk + 2 < end) weights.prefetch_chunk(chunk + 2);
    multiply_chunk<Tile>(sums, shares, [&](int, int quarter) { return fragments[quarter]; });
    if (chunk + 1 < end) shares = weights.load(chunk + 1);
    if (chunk + 1 < min(part_end, end)) continue;
    put_group(part_sums, sums, 0, {1, 1});
#pragma unroll
    for (int i = 0; i < 8; ++i) sums[i / 4][0][i % 4] = 0;
    part_sums += kOutputs;
    part_end += parts.length;
  }

  const float2 biases = job.biases();
  __syncthreads();
#pragma unroll 1
  for (int first = 2 * warp; first < job.count(); first += 2 * warps) {
    float2 total{0, 0};
    for (int other = 0; other < parts.count; ++other) {
      const float2 part = shared[other * kOutputs + first * kTileRows + lane];
      total = {total.x + part.x, total.y + part.y};
    }
    const int pick = first + lane / kTileRows;
    const float factor = __shfl_sync(~0U, scale.factor, 4 * pick);
    const float written = job.write(pick, {total.x * factor, total.y * factor}, biases);
    if (!product.is_gated) continue;
    const float peak = lanes_max<kTileRows>(fmaxf(fabsf(written), 0));
    if (lane % kTileRows == 0)
      atomicMax(&product.peaks[job.rank_of(pick)], static_cast<int>(__float_as_uint(peak)));
  }
}

template <class Tile>
__global__ void __launch_bounds__(kWideWarps* kLanes, sizeof(Tile) < sizeof(TileQ8_0) ? 3 : 2)
    wide_groups_kernel(const __grid_constant__ GroupedProduct product) {
  const int lane = lane_index(), warp = warp_index();
  const Job job(product, kWidePicks, blockIdx.x * kWideWarps + warp);
  if (job.count() == 0) return;
  const Fragments& input = product.input;
  const int groups = divide_up(job.count(), kGroupTokens);
  const TileRows<Tile> weights = job.weights<Tile>();
  auto shares = weights.load(0);
  for (int chunk = 1; chunk < min(kPrefetchedChunks, input.chunks); ++chunk) weights.prefetch_chunk(chunk);
  if (!product.follows_sorting) await_inputs();

  constexpr int kWarpGroups = kWideGroups / kWideWarps;
  uint32_t starts[kWarpGroups];  // narrower than pointers, for the registers' sake
#pragma unroll
  for (int i = 0; i < kWarpGroups; ++i) {
    const int token = job.token_of((i * kWideWarps + warp) * kGroupTokens + lane / 4);
    starts[i] = fragment_of(input, token, lane % 4 * 32) - input.data;
  }
  const auto stage_of = [&](int chunk) {
    return dynamic_shared<uint4>() + chunk % 2 * kStageFragments + lane;
  };
  const auto fetch = [&](int chunk) {
#pragma unroll
    for (int i = 0; i < kWarpGroups * kQuarters; ++i) {
      const int group = i / kQuarters * kWideWarps + warp, at = i % kQuarters * kLanes;
      if (group >= groups) break;
      start_copy(stage_of(chunk) + group * kGroupFragments + at,
                 input.data + (starts[i / kQuarters] + chunk * kGroupFragments) + at);
    }
    end_copy_batch();
  };
  fetch(0);

  float sums[2][kWideGroups][4] = {};
#pragma unroll 1
  for (int chunk = 0; chunk < input.chunks; ++chunk) {
    await_copies<0>();
    __syncthreads();
    if (chunk + 1 < input.chunks) fetch(chunk + 1);
    if (chunk + kPrefetchedChunks < input.chunks) weights.prefetch_chunk(chunk + kPrefetchedChunks);
    const uint4* staged = stage_of(chunk);
#pragma unroll
    for (int quarter = 0; quarter < kQuarters; ++quarter) {
      const Decoded decoded = decode<Tile>(shares, quarter);
      if (quarter + 1 == kQuarters && chunk + 1 < input.chunks) shares = weights.load(chunk + 1);
#pragma unroll
      for (int group = 0; group < kWideGroups; ++group) {
        if (group % 2 == 0 && group >= groups) break;  // in twos, which overlap; an odd one is never written
        const uint4 own = staged[group * kGroupFragments + quarter * kLanes];
#pragma unroll
        for (int tile = 0; tile < 2; ++tile) mma(sums[tile][group], decoded.of[tile][0], own.x, own.y);
#pragma unroll
        for (int tile = 0; tile < 2; ++tile) mma(sums[tile][group], decoded.of[tile][1], own.z, own.w);
      }
    }
  }

  // Through shared memory, so that the writes' code is a loop.
  const float scales[] = {input.scales[job.token_of(lane)], input.scales[job.token_of(kLanes + lane)]};
  const float2 biases = job.biases();
  __syncthreads();
  float2* shared = dynamic_shared<float2>() + warp * kWidePicks * kTileRows;  // [pick][row]
#pragma unroll
  for (int group = 0; group < kWideGroups; ++group) {
    if (group < groups) put_group(shared + group * kGroupTokens * kTileRows, sums, group, {1, 1});
  }
  __syncwarp();
#pragma unroll 2
  for (int first = 0; first < job.count(); first += 2) {
    const int pick = first + lane / kTileRows;
    const float scale = __shfl_sync(~0U, first < kLanes ? scales[0] : scales[1], pick % kLanes);
    const float2 own = shared[first * kTileRows + lane];
    job.write(pick, {own.x * scale, own.y * scale}, biases);
  }
}

}  // namespace

void multiply_narrow_groups(const Device& device, const GroupedProduct& product, int groups,
                            int groups_of_a_row) {
  const int panels = divide_up(product.rows, panel_rows(product)), chunks = product.input.chunks;
  const auto warps_to_fill = [&](int rounds, int blocks) {
    return std::clamp(rounds * device.multiprocessors * kWarpsToFill / blocks, 2, kNarrowWarps);
  };
  Parts parts{.length = divide_up(chunks, warps_to_fill(1, panels * groups_of_a_row))};
  parts.count = divide_up(chunks, parts.length);
  parts.each = divide_up(parts.count, warps_to_fill(2, panels * groups));
  const Grid grid{dim3(panels, groups), divide_up(parts.count, parts.each) * kLanes,
                  parts.count * kNarrowPicks * kTileRows * static_cast<int>(sizeof(float2))};
  with_tile(product.type,
            [&]<class Tile, class>() { launch<narrow_groups_kernel<Tile>>(device, grid, product, parts); });
}

void multiply_wide_groups(const Device& device, const GroupedProduct& product, int groups) {
  static_assert(2 * kStageFragments * sizeof(uint4) == kWideWarps * kWidePicks * kTileRows * sizeof(float2));
  const Grid grid{dim3(divide_up(product.rows, kWideWarps * panel_rows(product)), groups),
                  kWideWarps * kLanes, 2 * kStageFragments * sizeof(uint4)};
  with_tile(product.type,
            [&]<class Tile, class>() { launch<wide_groups_kernel<Tile>>(device, grid, product); });
}

}  // namespace turing::cuda
