// All of a mixture of experts but its products.
#include <algorithm>

#include "compute/cuda/kernels/gating.cuh"
#include "compute/cuda/kernels/mixing.hpp"

namespace turing::cuda {
namespace {

constexpr int kThreads = 256;
constexpr int kSortingThreads = 1024;
constexpr int kSpreadRows = 4;             // of a block, when one does not take them all
constexpr int kMostMeritBytes = 48 << 10;  // which every GPU has beside the sorting's own

// Lane i % 32 owns number i. It goes through a few at a time, so that their loads travel together.
constexpr int kOwnTogether = 4;

template <class Load, class Use>
__device__ void for_own(int count, const Load& load, const Use& use) {
#pragma unroll 1
  for (int first = lane_index(); first < count; first += kOwnTogether * kLanes) {
    decltype(load(0)) values[kOwnTogether];
#pragma unroll
    for (int i = 0; i < kOwnTogether; ++i)
      values[i] = load(first + i * kLanes < count ? first + i * kLanes : first);
#pragma unroll
    for (int i = 0; i < kOwnTogether; ++i) {
      if (first + i * kLanes < count) use(first + i * kLanes, values[i]);
    }
  }
}

// Turns a row's logits into scores. By a warp.
class Scorer {
 public:
  __device__ Scorer(const float* logits, int experts, Scoring scoring) : scoring_(scoring) {
    if (scoring != Scoring::kSoftmax) return;
    const auto load = [&](int i) { return logits[i]; };
    for_own(experts, load, [&](int, float logit) { peak_ = fmaxf(peak_, logit); });
    peak_ = lanes_max(peak_);
    for_own(experts, load, [&](int, float logit) { total_ += expf(logit - peak_); });
    total_ = lanes_sum(total_);
  }

  __device__ float operator()(float logit) const {
    if (scoring_ == Scoring::kRootSoftplus) return sqrtf(logit > 20 ? logit : log1pf(expf(logit)));
    const bool is_sigmoid = scoring_ == Scoring::kSigmoid;
    const float power = expf(is_sigmoid ? -logit : logit - peak_);
    return __fdividef(is_sigmoid ? 1 : power, is_sigmoid ? 1 + power : total_);
  }

 private:
  Scoring scoring_;
  float peak_ = -INFINITY;
  float total_ = 0;
};

__device__ float without_nan(float value) { return fmaxf(value, -INFINITY); }

// By a warp. Returns the place of the best, and of equals the first. It is left a NaN, which never wins
// again.
__device__ int take_best(float* merits, int count) {
  uint32_t best = 0, place = 0;
  for_own(
      count, [&](int i) { return merits[i]; },
      [&](int i, float merit) {
        const uint32_t rank = merit == merit ? ordered_bits(merit) : 0;
        if (rank > best) best = rank, place = i;
      });
  place = ~largest_of_lanes(best == largest_of_lanes(best) ? ~place : 0);
  if (place % kLanes == static_cast<uint32_t>(lane_index())) merits[place] = NAN;
  return static_cast<int>(place);
}

__device__ float sum_of_best_two(const float* values, int count) {
  float best = -INFINITY, second = -INFINITY;
  for (int i = 0; i < count; ++i) {
    second = fmaxf(second, fminf(best, values[i]));
    best = fmaxf(best, values[i]);
  }
  return best + second;
}

// The groups' own merits follow the experts'.
__device__ void keep_best_groups(float* merits, int experts, const Routing& routing) {
  const int size = experts / routing.groups;
  float* worths = merits + experts;
  __syncwarp();
  for (int group = lane_index(); group < routing.groups; group += kLanes)
    worths[group] = without_nan(sum_of_best_two(merits + group * size, size));
#pragma unroll 1
  for (int i = 0; i < routing.chosen_groups; ++i) take_best(worths, routing.groups);
  __syncwarp();
  for (int i = lane_index(); i < experts; i += kLanes) {
    if (worths[i / size] == worths[i / size]) merits[i] = -INFINITY;
  }
}

constexpr int merit_count(const Ballot& ballot) { return ballot.logits.width + ballot.routing.groups; }

// By a warp, whose first lanes each end with one choice.
__device__ void choose_for_row(const Ballot& ballot, int row) {
  static_assert(kMaxChosen <= kLanes);
  const Routing& routing = ballot.routing;
  const int lane = lane_index(), experts = ballot.logits.width, chosen = routing.chosen;
  const float* logits = row_of(ballot.logits, row);
  const Scorer score_of(logits, experts, routing.scoring);
  int own = 0;
  if (routing.table != nullptr) {
    const size_t token = ballot.tokens[ballot.token_rows != nullptr ? ballot.token_rows[row] : row];
    if (lane < chosen) own = static_cast<int>(routing.table[token * chosen + lane]);
  } else {
    float* merits = dynamic_shared<float>() + warp_index() * merit_count(ballot);
    const float* bias = routing.choice_bias;
    for_own(
        experts,
        [&](int i) {
          return float2{logits[i], bias != nullptr ? bias[i] : 0};
        },
        [&](int i, float2 both) { merits[i] = without_nan(score_of(both.x) + both.y); });
    if (routing.chosen_groups < routing.groups) keep_best_groups(merits, experts, routing);
#pragma unroll 1
    for (int i = 0; i < chosen; ++i) {
      const int best = take_best(merits, experts);
      if (lane == i) own = best;
    }
  }

  int place = 0;
  for (int i = 0; i < chosen; ++i) {
    const int other = __shfl_sync(~0U, own, i);
    place += other < own || (other == own && i < lane);
  }
  const float score = lane < chosen ? score_of(logits[own]) : 0, total = lanes_sum(score) + 1e-20F;
  const float factor = routing.renormalises ? routing.scale / total : routing.scale;
  if (lane < chosen) ballot.choices[row * chosen + place] = {own, score * factor};
}

// By one block.
__device__ void sort_picks(const Ballot& ballot) {
  __shared__ int counts[kMaxExperts], ranks_used, groups_used;
  const auto& [first, stride, experts] = ballot.experts;
  const SortedPicks& sorted = ballot.sorted;
  const int own = threadIdx.x, chosen = ballot.routing.chosen, picks = ballot.logits.count * chosen;
  const int most = group_picks(ballot.logits.count);
  for (int expert = own; expert < experts; expert += blockDim.x) counts[expert] = 0;
  if (own == 0) ranks_used = groups_used = 0;
  __syncthreads();
#pragma unroll 4
  for (int pick = own; pick < picks; pick += blockDim.x) atomicAdd(&counts[ballot.choices[pick].expert], 1);
  __syncthreads();

  for (int expert = own; expert < experts; expert += blockDim.x) {
    const int count = counts[expert];
    if (count == 0) continue;
    const int rank = counts[expert] = atomicAdd(&ranks_used, count);  // from now on, its next
    int group = atomicAdd(&groups_used, divide_up(count, most));
    for (int done = 0; done < count; done += most)
      sorted.groups[group++] = {first + expert * stride, expert, rank + done, min(count - done, most)};
  }
  __syncthreads();

  for (int group = groups_used + own; group < most_groups(picks, experts, most); group += blockDim.x)
    sorted.groups[group] = {};
  for (int pick = own; pick < picks; pick += blockDim.x) {
    const int rank = sorted.ranks[pick] = atomicAdd(&counts[ballot.choices[pick].expert], 1);
    sorted.rows[rank] = pick / chosen;
    sorted.peaks[rank] = 0;
  }
}

// The first `rows` warps of a block each take a row.
__global__ void __launch_bounds__(kSortingThreads)
    choose_kernel(const __grid_constant__ Ballot ballot, int rows, bool sorts) {
  start_next_kernel();
  await_inputs();
  const int row = blockIdx.x * rows + warp_index();
  if (warp_index() < rows && row < ballot.logits.count) choose_for_row(ballot, row);
  if (sorts) sort_picks(ballot);
}

// A thread for each number, here and below.
__global__ void gate_kernel(Rows gates, const float* ups, Gating gating, const float* row_logits) {
  start_next_kernel();
  await_inputs();
  const int column = blockIdx.y * kThreads + threadIdx.x;
  if (column >= gates.width) return;
  float* value = row_of(gates, blockIdx.x) + column;
  const float share = row_logits != nullptr ? 1 / (1 + expf(-row_logits[blockIdx.x])) : 1;
  *value = gated<activated>(gating, *value, ups[value - gates.data]) * share;
}

__global__ void add_kernel(Rows sum, const float* outputs, const Choice* choices, const int32_t* ranks,
                           int chosen) {
  start_next_kernel();
  await_inputs();
  const int column = blockIdx.y * kThreads + threadIdx.x, first = blockIdx.x * chosen;
  if (column >= sum.width) return;
  float total = row_of(sum, blockIdx.x)[column];
  // In rounds whose loads travel together.
  constexpr int kRound = 8;
  for (int done = 0; done < chosen; done += kRound) {
    float weights[kRound], values[kRound];
#pragma unroll
    for (int i = 0; i < kRound; ++i) {
      const int pick = first + min(done + i, chosen - 1);
      weights[i] = choices[pick].weight;
      values[i] = outputs[static_cast<size_t>(ranks[pick]) * sum.width + column];
    }
#pragma unroll
    for (int i = 0; i < kRound; ++i) total = done + i < chosen ? fmaf(weights[i], values[i], total) : total;
  }
  row_of(sum, blockIdx.x)[column] = total;
}

__global__ void pull_kernel(uint32_t* to, const volatile uint32_t* from, size_t words) {
  start_next_kernel();
  await_inputs();
  const size_t index = static_cast<size_t>(blockIdx.x) * kThreads + threadIdx.x;
  if (index < words) to[index] = from[index];
}

Grid grid_over(Rows rows) { return {dim3(rows.count, divide_up(rows.width, kThreads)), kThreads}; }

}  // namespace

void choose(const Device& device, const Ballot& ballot) {
  const int rows = ballot.logits.count, row_bytes = merit_count(ballot) * static_cast<int>(sizeof(float));
  const bool sorts = ballot.experts.count > 0;
  if (sorts && rows * kLanes <= kSortingThreads && rows * row_bytes <= kMostMeritBytes) {
    const Grid grid{dim3(1), std::max(rows * kLanes, kThreads), rows * row_bytes};
    return launch<choose_kernel>(device, grid, ballot, rows, true);
  }
  const Grid grid{.blocks = dim3(divide_up(rows, kSpreadRows)),
                  .threads = kSpreadRows * kLanes,
                  .shared_bytes = kSpreadRows * row_bytes,
                  .starts_early = rows <= kNarrowTokens};
  launch<choose_kernel>(device, grid, ballot, +kSpreadRows, false);
  if (sorts) launch<choose_kernel>(device, {dim3(1), kSortingThreads}, ballot, 0, true);
}

void gate(const Device& device, Rows gates, const float* ups, const Gating& gating, const float* row_logits) {
  launch<gate_kernel>(device, grid_over(gates), gates, ups, gating, row_logits);
}

void add_picks(const Device& device, Rows sum, const float* outputs, const Choice* choices,
               const int32_t* ranks, int chosen) {
  launch<add_kernel>(device, grid_over(sum), sum, outputs, choices, ranks, chosen);
}

void pull(const Device& device, void* to, const void* pinned, size_t bytes) {
  const size_t words = bytes / sizeof(uint32_t);
  launch<pull_kernel>(device, {dim3(divide_up(words, kThreads)), kThreads}, static_cast<uint32_t*>(to),
                      static_cast<const uint32_t*>(pinned), words);
}

}  // namespace turing::cuda
