// Attention to entries. A block takes sixteen heads of a row through a span of its entries. Each warp has two
// slabs of their features, as keys and as values, so an entry is read once, and only scores pass between
// warps. No launch depends on a position, so a captured step serves any.
#include <algorithm>

#include "compute/cuda/kernels/attention.cuh"
#include "compute/cuda/kernels/entries.cuh"

namespace turing::cuda {
namespace {

constexpr int kWarpSlabs = 2;
constexpr int kMostThreads = kMaxEntryWidth / (kWarpSlabs * kSlabFeatures) * kLanes;
constexpr int kTileEntries = 2 * kSlabEntries;
constexpr int kTileScores = kSlabHeads * kTileEntries;
constexpr int kLocatedEntries = 512;  // whose addresses are found together
constexpr int kPrefetchedTiles = 4;
constexpr int kMostSpans = 2 * kLanes;
constexpr int kMergingThreads = 256;

// How rows' entries are cut, and where the spans' results wait to be merged.
struct Spans {
  int most;
  int least_length;
  int first_row;
  float2* softmaxes;  // [row - first_row][head][most] peaks, in powers of two, and totals
  float* sums;        // and [value width] for each

  __device__ int length(int seen) const {
    return max(least_length, round_up(divide_up(seen, most), kTileEntries));
  }
  __device__ int count(int seen) const { return divide_up(seen, length(seen)); }
};

// A row's entries of both kinds, as one list.
class Seen {
 public:
  __device__ Seen(const EntryAttention& attention, const StepRows& step, int row)
      : attention_(attention), row_(row) {
    static_assert(AttendEntriesArgs::kSources == 2);
    position_ = step.positions[row];
    firsts_ = count_of(0);
    count = firsts_ + count_of(1);
  }

  __device__ const uint16_t* entry(int first_page, int index) const {
    const int source = index >= firsts_;
    const Entries& cache = attention_.entries[source];
    return entry_of(
        cache, first_page,
        attention_.sights[source].entry(row_, cache.shape.count_at(position_), index - source * firsts_));
  }

  int count;

 private:
  __device__ int count_of(int source) const {
    const Entries& cache = attention_.entries[source];
    return cache.data != nullptr ? attention_.sights[source].count(cache.shape.count_at(position_)) : 0;
  }

  const EntryAttention& attention_;
  int row_;
  int position_;
  int firsts_;
};

struct EntryTile {
  uint4 of[kWarpSlabs][2];  // for each eight entries
};

// What the warps tell each other about a tile. Scores are in powers of two.
struct Exchange {
  float2 shares[kMostThreads / kLanes][kTileScores / 2];  // of each warp, in the order of `mma`'s sums
  uint4 weights[kLanes];                                  // as an operand of `mma`
  float shrinks[kSlabHeads];                              // of the sums so far, for a new peak
  float2 softmaxes[kSlabHeads];                           // each head's peak and total, at a span's end
};

// The block's first threads each weigh two neighbouring entries of one head in every tile.
class Softmax {
 public:
  static constexpr int kThreads = kTileScores / 2;
  static constexpr int kHeadLanes = kTileEntries / 2;

  __device__ static int head() { return threadIdx.x / kHeadLanes; }

  __device__ explicit Softmax(const float* sink)
      : peak_(sink != nullptr ? *sink * kLog2E : kNoPeak),
        total_(sink != nullptr && threadIdx.x % kHeadLanes == 0) {}

  // Only `count` entries are real.
  __device__ void weigh(Exchange& exchange, int warps, int count, float scale) {
    const int pair = threadIdx.x % kHeadLanes, lane = head() % 8 * 4 + pair % 4,
              part = pair / 4 * 2 + head() / 8;
    float2 scores{0, 0};
#pragma unroll
    for (int warp = 0; warp < kMostThreads / kLanes; ++warp) {
      if (warp % 3 == 0 && warp >= warps) break;  // in threes, whose loads travel together
      const float2 share = warp < warps ? exchange.shares[warp][lane * 4 + part] : float2{0, 0};
      scores = {scores.x + share.x, scores.y + share.y};
    }
    scores = {2 * pair < count ? scores.x * scale : -INFINITY,
              2 * pair + 1 < count ? scores.y * scale : -INFINITY};
    const float peak = fmaxf(peak_, lanes_max<kHeadLanes>(fmaxf(scores.x, scores.y))),
                shrink = exp2f(peak_ - peak);
    const float2 weights{exp2f(scores.x - peak), exp2f(scores.y - peak)};
    peak_ = peak;
    total_ = fmaf(total_, shrink, weights.x + weights.y);
    reinterpret_cast<Pair*>(&exchange.weights[lane])[part] = to_pair(weights.x, weights.y);
    if (pair == 0) exchange.shrinks[head()] = shrink;
  }

  __device__ void finish(Exchange& exchange) const {
    const float total = lanes_sum<kHeadLanes>(total_);
    if (threadIdx.x % kHeadLanes == 0) exchange.softmaxes[head()] = {peak_, total};
  }

 private:
  float peak_;
  float total_;  // of this thread's entries only
};

// [slab][n][2 * side + i] is of the lane's feature 2 * n + i.
using Sums = float[kWarpSlabs][4][4];

__device__ void share_scores(Exchange& exchange, const QuerySlab (&queries)[kWarpSlabs],
                             const EntryTile& tile) {
  float own[2][4] = {};
#pragma unroll
  for (int i = 0; i < 2 * kWarpSlabs; ++i) queries[i / 2].multiply(own[i % 2], tile.of[i / 2][i % 2]);
  auto* shares = reinterpret_cast<float4*>(exchange.shares[warp_index()]) + 2 * lane_index();
#pragma unroll
  for (int n = 0; n < 2; ++n) shares[n] = {own[n][0], own[n][1], own[n][2], own[n][3]};
}

__device__ void add_values(Sums& sums, const Exchange& exchange, const EntryTile& tile) {
  const uint4 weights = exchange.weights[lane_index()];
  const float shrinks[] = {exchange.shrinks[lane_index() / 4], exchange.shrinks[lane_index() / 4 + 8]};
#pragma unroll
  for (int i = 0; i < kWarpSlabs * 4; ++i) {
    float(&own)[4] = sums[i / 4][i % 4];
#pragma unroll
    for (int k = 0; k < 4; ++k) own[k] *= shrinks[k / 2];
    const auto& [first, second] = tile.of[i / 4];
    mma(own, weights, transposed(word(first, i % 4)), transposed(word(second, i % 4)));
  }
}

// Blocks are [heads, rows, spans], and a row with more spans than that has them take turns.
__global__ void __launch_bounds__(kMostThreads)
    attend_kernel(const __grid_constant__ EntryAttention attention, StepRows step, Spans spans) {
  __shared__ const uint16_t* located[kLocatedEntries];
  __shared__ Exchange exchange;
  start_next_kernel();
  const int row = spans.first_row + blockIdx.y, first_head = blockIdx.x * kSlabHeads, lane = lane_index();
  const Seen seen(attention, step, row);
  const int length = spans.length(seen.count), first_page = first_page_of(step, row);
  if (blockIdx.z > 0 && static_cast<int>(blockIdx.z) * length >= seen.count) return;
  const int width = attention.entries[0].shape.width, value_width = attention.output.width / attention.heads;
  const int first_slab = warp_index() * kWarpSlabs;
  const int warps = divide_up(width, kWarpSlabs * kSlabFeatures);
  const bool weighs = threadIdx.x < Softmax::kThreads, has_keys = warp_index() < warps,
             has_values = first_slab * kSlabFeatures < value_width;
  await_inputs();

  QuerySlab queries[kWarpSlabs];
#pragma unroll
  for (int slab = 0; slab < kWarpSlabs; ++slab) {
    queries[slab] = {row_of(attention.queries, row) + first_head * width, attention.heads - first_head, width,
                     first_slab + slab};
  }

#pragma unroll 1
  for (int span = blockIdx.z; span * length < seen.count; span += gridDim.z) {
    Sums sums = {};
    const int weighed = first_head + Softmax::head();
    Softmax softmax(attention.sinks != nullptr && span == 0 && weighed < attention.heads
                        ? attention.sinks + weighed
                        : nullptr);
    const int end = min((span + 1) * length, seen.count);
#pragma unroll 1
    for (int first = span * length; first < end; first += kLocatedEntries) {
      const int count = min(kLocatedEntries, end - first);
#pragma unroll 1
      for (int i = threadIdx.x; i < count; i += blockDim.x) located[i] = seen.entry(first_page, first + i);
      __syncthreads();
      // Entries past the last repeat it.
      const auto load = [&](int done) {
        EntryTile tile;
#pragma unroll
        for (int i = 0; i < 2 * kWarpSlabs; ++i) {
          const uint16_t* entry = located[min(done + i % 2 * kSlabEntries + lane / 4, count - 1)];
          tile.of[i / 2][i % 2] = load_slab(entry, width, first_slab + i / 2);
        }
        return tile;
      };
      const auto prefetch_entry = [&](int index) {
        if (index < count && has_keys) prefetch(located[index] + first_slab * kSlabFeatures);
      };
      EntryTile next = load(0);
      for (int i = lane; i < kPrefetchedTiles * kTileEntries; i += kLanes) prefetch_entry(i);
#pragma unroll 1
      for (int done = 0; done < count; done += kTileEntries) {
        const EntryTile tile = next;
        next = load(done + kTileEntries);
        if (lane < kTileEntries) prefetch_entry(done + kPrefetchedTiles * kTileEntries + lane);
        if (has_keys) share_scores(exchange, queries, tile);
        __syncthreads();
        if (weighs) softmax.weigh(exchange, warps, count - done, attention.scale * kLog2E);
        __syncthreads();
        if (has_values) add_values(sums, exchange, tile);
      }
    }

    if (weighs) softmax.finish(exchange);
    __syncthreads();
    const bool is_whole = length >= seen.count;
#pragma unroll
    for (int side = 0; side < 2; ++side) {
      const int head = first_head + side * 8 + lane / 4;
      const float2 own = exchange.softmaxes[head - first_head];
      const float factor = is_whole ? 1 / own.y : 1;
      if (head >= attention.heads) continue;
      const int part = (blockIdx.y * attention.heads + head) * spans.most + span;
      if (!is_whole && threadIdx.x < kLanes && lane % 4 == 0) spans.softmaxes[part] = own;
      float* target =
          is_whole ? row_of(attention.output, row) + head * value_width : spans.sums + part * value_width;
      const bool is_aligned = reinterpret_cast<uintptr_t>(target) % sizeof(float4) == 0;
#pragma unroll
      for (int four = 0; four < 2 * kWarpSlabs; ++four) {
        const int feature = own_feature(first_slab + four / 2) + four % 2 * 4;
        const auto at = [&](int i) {
          return sums[four / 2][four % 2 * 2 + i / 2][2 * side + i % 2] * factor;
        };
        if (is_aligned && feature + 4 <= value_width) {
          *reinterpret_cast<float4*>(target + feature) = {at(0), at(1), at(2), at(3)};
          continue;
        }
#pragma unroll
        for (int i = 0; i < 4; ++i) {
          if (feature + i < value_width) target[feature + i] = at(i);
        }
      }
    }
  }
}

// Blocks are [heads, rows, features], with a thread for each feature.
__global__ void __launch_bounds__(kMergingThreads)
    merge_spans_kernel(const __grid_constant__ EntryAttention attention, StepRows step, Spans spans) {
  start_next_kernel();
  const int row = spans.first_row + blockIdx.y, head = blockIdx.x, lane = lane_index();
  const int count = spans.count(Seen(attention, step, row).count);
  await_inputs();
  if (count == 1) return;
  const int first = (blockIdx.y * attention.heads + head) * spans.most;
  const int width = attention.output.width / attention.heads,
            feature = blockIdx.z * kMergingThreads + threadIdx.x;
  const auto softmax = [&](int span) {
    return span < count ? spans.softmaxes[first + span] : float2{kNoPeak, 0};
  };
  const float2 low = softmax(lane), high = softmax(kLanes + lane);
  const float peak = lanes_max(fmaxf(low.x, high.x));
  const float2 weights{exp2f(low.x - peak), exp2f(high.x - peak)};
  const float total = lanes_sum(fmaf(low.y, weights.x, high.y * weights.y));

  // In rounds whose loads travel together. Spans past the last have no weight.
  constexpr int kRound = 8;
  const float* parts = spans.sums + first * width + min(feature, width - 1);
  float sum = 0;
#pragma unroll 2
  for (int done = 0; done < count; done += kRound) {
    float values[kRound];
#pragma unroll
    for (int i = 0; i < kRound; ++i) values[i] = done + i < count ? parts[(done + i) * width] : 0;
#pragma unroll
    for (int i = 0; i < kRound; ++i)
      sum =
          fmaf(values[i], __shfl_sync(~0U, done < kLanes ? weights.x : weights.y, (done + i) % kLanes), sum);
  }
  if (feature < width) row_of(attention.output, row)[head * width + feature] = sum / total;
}

}  // namespace

void attend_entries(const Device& device, const EntryAttention& attention, const StepRows& step,
                    std::span<float> workspace) {
  const int rows = attention.output.count, heads = attention.heads,
            value_width = attention.output.width / heads;
  const int head_blocks = divide_up(heads, kSlabHeads);
  const int threads = std::max(
      divide_up(attention.entries[0].shape.width, kWarpSlabs * kSlabFeatures) * kLanes, Softmax::kThreads);
  // The cuts order the sums, so in a narrow step they are those of a row alone. A span is long enough for its
  // entries to outweigh its result.
  const int sharing = head_blocks * (rows <= kNarrowTokens ? 1 : rows);
  Spans spans{std::clamp(device.multiprocessors / sharing, 1, kMostSpans),
              std::clamp(heads, 4 * kTileEntries, 256)};
  const int room = spans.most == 1
                       ? 1 << 15
                       : static_cast<int>(workspace.size()) / (heads * spans.most * (value_width + 2));
  for (; spans.first_row < rows; spans.first_row += room) {
    const int count = std::min(room, rows - spans.first_row);
    spans.sums = workspace.data();
    spans.softmaxes = reinterpret_cast<float2*>(workspace.data() + workspace.size()) -
                      (spans.most == 1 ? 0 : count * heads * spans.most);
    const int side_by_side = std::clamp(8 * device.multiprocessors / (count * head_blocks), 1, spans.most);
    launch<attend_kernel>(device, {dim3(head_blocks, count, side_by_side), threads}, attention, step, spans);
    if (spans.most == 1) continue;
    const dim3 blocks(heads, count, divide_up(value_width, kMergingThreads));
    launch<merge_spans_kernel>(device, {blocks, kMergingThreads}, attention, step, spans);
  }
}

}  // namespace turing::cuda
