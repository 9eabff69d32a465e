// Chooses the pages that each row reads. One kernel scores summaries on the tensor cores; a second rates
// pages by those scores, keeps the best, and makes the token for the rest. No launch depends on a position
// that a replay could change.
#include <algorithm>

#include "compute/cuda/kernels/coded_tile.cuh"
#include "compute/cuda/kernels/ranking.cuh"

namespace turing::cuda {
namespace {

constexpr int kWarps = 4;
constexpr int kTileQueries = 16;

// Some slices of the sets of rows, and their scores as [row][query head][page], in powers of two. After a
// row's query heads come its key heads' ratings.
struct Scoring {
  // One past a set's end repeats its first row, and has none.
  __device__ SequenceRows slice(int index) const {
    const SequenceRows set = sets[(first_slice + index) / slices_each];
    const int offset = (first_slice + index) % slices_each * rows_each;
    if (offset >= set.row_count) return {set.first_row, 0, set.first_page};
    return {set.first_row + offset, min(set.row_count - offset, rows_each), set.first_page};
  }
  __device__ float* scores_of(int index, int row, int head) const {
    return scores +
           ((static_cast<size_t>(index) * rows_each + row) * (heads + key_heads) + head) * most_pages;
  }

  const SequenceRows* sets;
  int slices_each;  // more than one only where a whole set's scores would not fit
  int first_slice;
  int rows_each;  // of a slice
  int heads;
  int key_heads;
  float* scores;
  int most_pages;
};

// Pages from the second on that the row chooses among; none if it reads them all.
__device__ int candidates_of(const Rating& rating, int row) {
  const int skipped = rating.choice.skipped(rating.positions[row]);
  return skipped > 0 ? rating.choice.count() + skipped : 0;
}

// The low two of four codes, less their middle, as 16-bit floats.
__device__ uint32_t levels_of(uint32_t four) {
  static_assert(codes::kSummaryBits == 2);
  constexpr uint32_t kHighBytes = 0x3e38b8be;  // of -1.5, -0.5, 0.5 and 1.5, whose low bytes are zeros
  return __byte_perm(kHighBytes, 0, four << 4 | 0x0404);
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
  if (first > last || share >= shares || share >= count) return;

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
  for (int page = share; page < count; page += shares) {
    const std::byte* summary = rating.compact.summary(table[page], key_head);
    const auto* mean = reinterpret_cast<const uint2*>(summary + codes::means_offset(width)) + lane % 4;
    const uint4 scales = load_scales(summary);
    float shared[4] = {}, products[4][4] = {};
#pragma unroll
    for (int band = 0; band < MostBands; ++band) {
      if (band >= bands) continue;
      const uint4 keys =
          unpack(reinterpret_cast<const uint4*>(summary) + (1 + band * codes::kSummaryBits) * kLineWords,
                 codes::kSummaryBits);
      const uint2 centre = mean[band * 4];
      mma(shared, queries[band], centre.x, centre.y);
#pragma unroll
      for (int n = 0; n < 4; ++n)
        mma(products[n], queries[band], levels_of(word(keys, n)), levels_of(word(keys, n) >> 16));
    }
#pragma unroll
    for (int side = 0; side < 2; ++side) {
      float own[8], peak = kNoPeak, total = 0;
#pragma unroll
      for (int t = 0; t < 8; ++t) {
        const float coded = products[t / 4 * 2 + t % 2][2 * side + t / 2 % 2] * half_at(scales, t);
        own[t] = soft_cap(fmaf(coded, codes::kUnit, shared[2 * side]) * rating.scale, rating.cap) * kLog2E;
        peak = fmaxf(peak, own[t]);
      }
      peak = lanes_max<4>(peak);
#pragma unroll
      for (const float score : own) total += power_of_two(score - peak);
      total = lanes_sum<4>(total);
      if (scores[side] != nullptr && lane % 4 == 0) scores[side][page] = peak + log2f(total);
    }
  }
}

// By a warp: the score of one key that would weigh as much as all of these.
__device__ float total_score(const float* scores, int count) {
  float peak = kNoPeak, total = 0;
#pragma unroll 8
  for (int page = lane_index(); page < count; page += kLanes) peak = fmaxf(peak, scores[page]);
  peak = lanes_max(peak);
#pragma unroll 8
  for (int page = lane_index(); page < count; page += kLanes) total += power_of_two(scores[page] - peak);
  return peak + log2f(lanes_sum(total));
}

// By a block: the pages' mean key and mean value. A thread sums eight features over some of the pages.
__device__ void average_pages(float* key, float* value, const Compacted& compact, const int32_t* table,
                              int count) {
  __shared__ float sums[kRankingThreads * 8];
  const int width = compact.head_width, across = 2 * width / 8, ways = kRankingThreads / across,
            way = threadIdx.x / across;
  float own[8] = {};
#pragma unroll 4
  for (int page = way < ways ? way : count; page < count; page += ways) {
    const std::byte* means = compact.summary(table[page], blockIdx.y) + codes::means_offset(width);
    const uint4 eight = reinterpret_cast<const uint4*>(means)[threadIdx.x % across];
#pragma unroll
    for (int i = 0; i < 8; ++i) own[i] += half_at(eight, i);
  }
#pragma unroll
  for (int i = 0; i < 8; ++i) sums[threadIdx.x * 8 + i] = own[i];
  __syncthreads();
  for (int i = threadIdx.x; i < 2 * width; i += kRankingThreads) {
    float sum = 0;
    for (int other = 0; other < ways; ++other) sum += sums[other * 2 * width + i];
    (i < width ? key[i] : value[i - width]) = sum / static_cast<float>(count);
  }
  __syncthreads();
}

// Blocks are [rows, key heads].
__global__ void __launch_bounds__(kRankingThreads, 1)
    rate_pages_kernel(const __grid_constant__ Rating rating, const Scoring scoring) {
  start_next_kernel();
  const int index = blockIdx.x / scoring.rows_each, offset = blockIdx.x % scoring.rows_each;
  const SequenceRows set = scoring.slice(index);
  const int row = set.first_row + offset, count = offset < set.row_count ? candidates_of(rating, row) : 0;
  const int group = scoring.heads / gridDim.y, budget = rating.choice.count();
  await_inputs();
  if (count == 0) return;

  const float* scores = scoring.scores_of(index, offset, blockIdx.y * group);
  float* ratings = scoring.scores_of(index, offset, scoring.heads + blockIdx.y);
  float* totals = dynamic_shared<float>();  // and after them the rest's key
  for (int query = warp_index(); query < group; query += warp_count()) {
    const float total = total_score(scores + query * scoring.most_pages, count);
    if (lane_index() == 0) totals[query] = total;
  }
  __syncthreads();
  for (int page = threadIdx.x; page < count; page += kRankingThreads) {
    float sum = 0;
    for (int query = 0; query < group; ++query)
      sum += power_of_two(scores[query * scoring.most_pages + page] - totals[query]);
    ratings[page] = sum;
  }
  __syncthreads();
  keep_best(row_of(rating.choice.chosen, row) + blockIdx.y * budget, budget, ratings, count, 1);

  const int width = rating.compact.head_width;
  float *key = totals + group, *rest = rating.choice.rest_of(row, blockIdx.y);
  average_pages(key, rest, rating.compact, rating.page_tables + set.first_page + 1, count);
  const float copies = log2f(static_cast<float>((count - budget) * kPageTokens)) / kLog2E;
  for (int query = warp_index(); query < group; query += warp_count()) {
    const float* own = row_of(rating.queries, row) + (blockIdx.y * group + query) * width;
    float product = 0;
    for (int i = lane_index(); i < width; i += kLanes) product = fmaf(own[i], key[i], product);
    product = lanes_sum(product);
    if (lane_index() == 0) rest[width + query] = soft_cap(product * rating.scale, rating.cap) + copies;
  }
}

}  // namespace

void choose_pages(const Device& device, const Rating& rating, RowSets rows, int furthest,
                  std::span<float> workspace) {
  const PageChoice& choice = rating.choice;
  if (choice.count() == 0 || choice.skipped(furthest) == 0) return;
  const int width = rating.compact.head_width, heads = rating.queries.width / width,
            group = heads / choice.heads;
  const int most_pages = choice.count() + choice.skipped(furthest);
  const size_t room = std::min<size_t>(workspace.size() / (heads + choice.heads) / most_pages, UINT16_MAX);
  const int rows_each = std::min<int>(rows.rows_each, room),
            slices_each = divide_up(rows.rows_each, rows_each);
  const int tiles = divide_up(rows_each * group, kTileQueries), all = rows.sets.size() * slices_each;
  for (int first = 0; first < all; first += room / rows_each) {
    const int slices = std::min<int>(room / rows_each, all - first);
    const Scoring scoring{rows.sets.data(), slices_each,      first,     rows_each, heads,
                          choice.heads,     workspace.data(), most_pages};
    // About as many warps as the device runs at once.
    const int shares =
        std::min(divide_up(16 * device.multiprocessors, slices * choice.heads * tiles), most_pages);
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
        device,
        {dim3(slices * rows_each, choice.heads), kRankingThreads, (group + width) * int{sizeof(float)}},
        rating, scoring);
  }
}

}  // namespace turing::cuda
