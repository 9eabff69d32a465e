// Chooses the pages that each row reads. One kernel scores summaries on the tensor cores; a second rates
// pages by those scores and keeps the best. No launch depends on a position that a replay could change.
#include <algorithm>

#include "compute/cuda/kernels/attention.cuh"
#include "compute/cuda/kernels/compaction.hpp"
#include "compute/cuda/kernels/ranking.cuh"

namespace turing::cuda {
namespace {

using codes::kBandWidth;

constexpr int kWarps = 4;
constexpr int kTileQueries = 16;
constexpr int kTogether = 2;  // pages that a warp loads at once

// Some slices of the sets of rows, and their scores as [row][query head][page], in powers of two.
struct Scoring {
  // One past a set's end repeats its first row, and has none.
  __device__ SequenceRows slice(int index) const {
    const SequenceRows set = sets[(first_slice + index) / slices_each];
    const int offset = (first_slice + index) % slices_each * rows_each;
    if (offset >= set.row_count) return {set.first_row, 0, set.first_page};
    return {set.first_row + offset, min(set.row_count - offset, rows_each), set.first_page};
  }
  __device__ float* scores_of(int index, int row, int head) const {
    return scores + ((static_cast<size_t>(index) * rows_each + row) * heads + head) * most_pages;
  }

  const SequenceRows* sets;
  int slices_each;  // more than one only where a whole set's scores would not fit
  int first_slice;
  int rows_each;  // of a slice
  int heads;
  float* scores;
  int most_pages;
};

// Pages from the second on that the row chooses among; none if it reads them all.
__device__ int candidates_of(const Rating& rating, int row) {
  const int skipped = rating.choice.skipped(rating.positions[row]);
  return skipped > 0 ? rating.choice.count() + skipped : 0;
}

// Blocks are [tiles * shares / kWarps, key heads, slices]. A tile is sixteen queries, which run through a key
// head's query heads and then the rows. Neighbouring warps read the same pages where there are several tiles.
template <int MostBands>
__global__ void __launch_bounds__(kWarps* kLanes)
    score_pages_kernel(const __grid_constant__ Rating rating, const Scoring scoring, int tiles, int shares) {
  start_next_kernel();
  const SequenceRows set = scoring.slice(blockIdx.z);
  const int key_head = blockIdx.y, group = scoring.heads / gridDim.y, lane = lane_index();
  const int task = blockIdx.x * kWarps + warp_index(), share = task / tiles;
  const int first = task % tiles * kTileQueries, last = min(first + kTileQueries, set.row_count * group) - 1;
  const int count = candidates_of(rating, set.first_row + max(last, 0) / group);
  const int width = rating.compact.head_width, bands = width / kBandWidth;
  await_inputs();
  if (first > last || share >= shares || share * kTogether >= count) return;

  uint4 queries[MostBands] = {};
  float* scores[2];  // null for a query past the last
#pragma unroll
  for (int side = 0; side < 2; ++side) {
    const int own = first + 8 * side + lane / 4, row = min(own, last) / group;
    const int head = key_head * group + own % group;
    scores[side] = own <= last ? scoring.scores_of(blockIdx.z, row, head) : nullptr;
    const float* query = row_of(rating.queries, set.first_row + row) + head * width + lane % 4 * 4;
#pragma unroll
    for (int band = 0; band < MostBands; ++band) {
      const auto x = [&](int i) { return band < bands ? clamp_to_half(query[band * kBandWidth + i]) : 0; };
      (side == 0 ? queries[band].x : queries[band].y) = to_pair(x(0), x(1));
      (side == 0 ? queries[band].z : queries[band].w) = to_pair(x(2), x(3));
    }
  }

  const int32_t* table = rating.page_tables + set.first_page + 1;
  for (int page = share * kTogether; page < count; page += shares * kTogether) {
    uint2 keys[kTogether][MostBands];
#pragma unroll
    for (int n = 0; n < kTogether; ++n) {
      const auto* summary =
          reinterpret_cast<const uint2*>(rating.compact.summary(table[min(page + n, count - 1)], key_head));
#pragma unroll
      for (int band = 0; band < MostBands; ++band)
        keys[n][band] = band < bands ? summary[band * kLanes + lane] : uint2{};
    }
    __syncwarp();  // keeps the compiler from putting loads off until just before their use
#pragma unroll
    for (int n = 0; n < kTogether; ++n) {
      float products[4] = {};
#pragma unroll
      for (int band = 0; band < MostBands; ++band)
        mma(products, queries[band], keys[n][band].x, keys[n][band].y);
#pragma unroll
      for (int side = 0; side < 2; ++side) {
        const float best = lanes_max<4>(fmaxf(products[2 * side], products[2 * side + 1]));
        if (scores[side] != nullptr && lane % 4 == 0 && page + n < count)
          scores[side][page + n] = best * rating.scale * kLog2E;
      }
    }
  }
}

// Blocks are [rows, key heads]. The ratings replace the first query's scores.
__global__ void __launch_bounds__(kRankingThreads)
    rate_pages_kernel(const __grid_constant__ Rating rating, const Scoring scoring) {
  start_next_kernel();
  const int index = blockIdx.x / scoring.rows_each, offset = blockIdx.x % scoring.rows_each;
  const SequenceRows set = scoring.slice(index);
  const int row = set.first_row + offset, count = offset < set.row_count ? candidates_of(rating, row) : 0;
  const int group = scoring.heads / gridDim.y, budget = rating.choice.count();
  await_inputs();
  if (count == 0) return;

  float* scores = scoring.scores_of(index, offset, blockIdx.y * group);
  auto* softmaxes = dynamic_shared<float2>();  // each query's peak, and the inverse of its total
  for (int query = warp_index(); query < group; query += warp_count()) {
    const float* own = scores + query * scoring.most_pages;
    float peak = kNoPeak, total = 0;
#pragma unroll 8
    for (int page = lane_index(); page < count; page += kLanes) peak = fmaxf(peak, own[page]);
    peak = lanes_max(peak);
#pragma unroll 8
    for (int page = lane_index(); page < count; page += kLanes) total += power_of_two(own[page] - peak);
    total = lanes_sum(total);
    if (lane_index() == 0) softmaxes[query] = {peak, 1 / total};
  }
  __syncthreads();
  for (int page = threadIdx.x; page < count; page += kRankingThreads) {
    float sum = 0;
    for (int query = 0; query < group; ++query) {
      const float2 softmax = softmaxes[query];
      sum = fmaf(power_of_two(scores[query * scoring.most_pages + page] - softmax.x), softmax.y, sum);
    }
    scores[page] = sum;
  }
  __syncthreads();
  keep_best(row_of(rating.choice.chosen, row) + blockIdx.y * budget, budget, scores, count, 1);
}

}  // namespace

void choose_pages(const Device& device, const Rating& rating, RowSets rows, int furthest,
                  std::span<float> workspace) {
  const PageChoice& choice = rating.choice;
  if (choice.count() == 0 || choice.skipped(furthest) == 0) return;
  const int width = rating.compact.head_width, heads = rating.queries.width / width,
            group = heads / choice.heads;
  const int most_pages = choice.count() + choice.skipped(furthest);
  const size_t room = std::min<size_t>(workspace.size() / heads / most_pages, UINT16_MAX);
  const int rows_each = std::min<int>(rows.rows_each, room),
            slices_each = divide_up(rows.rows_each, rows_each);
  const int tiles = divide_up(rows_each * group, kTileQueries), all = rows.sets.size() * slices_each;
  for (int first = 0; first < all; first += room / rows_each) {
    const int slices = std::min<int>(room / rows_each, all - first);
    const Scoring scoring{rows.sets.data(), slices_each, first, rows_each, heads,
                          workspace.data(), most_pages};
    // About as many warps as the device runs at once.
    const int shares = std::min(divide_up(16 * device.multiprocessors, slices * choice.heads * tiles),
                                divide_up(most_pages, kTogether));
    const Grid grid{dim3(divide_up(tiles * shares, kWarps), choice.heads, slices), kWarps * kLanes};
    const auto score = [&]<int Bands>() {
      launch<score_pages_kernel<Bands>>(device, grid, rating, scoring, tiles, shares);
    };
    if (width <= 4 * kBandWidth) {
      score.operator()<4>();
    } else {
      width <= 8 * kBandWidth ? score.operator()<8>() : score.operator()<16>();
    }
    launch<rate_pages_kernel>(
        device, {dim3(slices * rows_each, choice.heads), kRankingThreads, group * int{sizeof(float2)}},
        rating, scoring);
  }
}

}  // namespace turing::cuda
