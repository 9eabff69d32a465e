// All of a mixture of experts but its products.
#include <algorithm>

#include "compute/cuda/kernels/common.cuh"
#include "compute/cuda/kernels/mixing.hpp"

namespace turing::cuda {
namespace {

constexpr int kThreads = 256;

// How many of `values` come before the one at `index`, when the largest is first. None may be NaN.
__device__ int place_of(const float* values, int count, int index) {
  const float own = values[index];
  int place = 0;
  for (int i = 0; i < count; ++i) place += values[i] > own || (values[i] == own && i < index);
  return place;
}

__device__ float without_nan(float value) { return fmaxf(value, -INFINITY); }

// Every warp makes the same sums for itself, which spares barriers.
__device__ float score_of(const float* logits, int experts, int expert, Scoring scoring) {
  const float logit = logits[expert];
  if (scoring == Scoring::kSigmoid) return 1 / (1 + expf(-logit));
  if (scoring == Scoring::kRootSoftplus) return sqrtf(logit > 20 ? logit : log1pf(expf(logit)));
  float peak = -INFINITY, total = 0;
  for (int i = lane_index(); i < experts; i += kLanes) peak = fmaxf(peak, logits[i]);
  peak = lanes_max(peak);
  for (int i = lane_index(); i < experts; i += kLanes) total += expf(logits[i] - peak);
  return expf(logit - peak) / lanes_sum(total);
}

__device__ float sum_of_best_two(const float* values, int count) {
  float best = -INFINITY, second = -INFINITY;
  for (int i = 0; i < count; ++i) {
    second = fmaxf(second, fminf(best, values[i]));
    best = fmaxf(best, values[i]);
  }
  return best + second;
}

// A block for each row, and a thread for each expert.
__global__ void __launch_bounds__(kMaxExperts) choose_kernel(const __grid_constant__ Ballot ballot) {
  __shared__ float scores[kMaxExperts], merits[kMaxExperts], group_merits[kMaxExperts];
  __shared__ int winners[kMaxChosen], ascending[kMaxChosen];
  start_next_kernel();
  await_inputs();
  const Routing& routing = ballot.routing;
  const int row = blockIdx.x, own = threadIdx.x, experts = ballot.logits.width, chosen = routing.chosen;
  const bool is_expert = own < experts;

  scores[own] = score_of(row_of(ballot.logits, row), experts, is_expert ? own : 0, routing.scoring);
  if (routing.table != nullptr) {
    const size_t token = ballot.tokens[ballot.token_rows != nullptr ? ballot.token_rows[row] : row];
    if (own < chosen) winners[own] = static_cast<int>(routing.table[token * chosen + own]);
  } else {
    const bool is_biased = is_expert && routing.choice_bias != nullptr;
    merits[own] = without_nan(scores[own] + (is_biased ? routing.choice_bias[own] : 0));
    __syncthreads();
    if (routing.chosen_groups < routing.groups) {
      const int size = experts / routing.groups;
      if (own < routing.groups) group_merits[own] = without_nan(sum_of_best_two(merits + own * size, size));
      __syncthreads();
      if (is_expert && place_of(group_merits, routing.groups, own / size) >= routing.chosen_groups)
        merits[own] = -INFINITY;
      __syncthreads();
    }
    const int place = is_expert ? place_of(merits, experts, own) : chosen;
    if (place < chosen) winners[place] = own;
  }
  __syncthreads();

  if (own < chosen) {
    int place = 0;
    for (int i = 0; i < chosen; ++i)
      place += winners[i] < winners[own] || (winners[i] == winners[own] && i < own);
    ascending[place] = winners[own];
  }
  __syncthreads();
  if (own >= chosen) return;
  float total = 1e-20F;
  for (int i = 0; i < chosen; ++i) total += scores[ascending[i]];
  const float factor = routing.renormalises ? routing.scale / total : routing.scale;
  ballot.choices[row * chosen + own] = {ascending[own], scores[ascending[own]] * factor};
}

// One block, with a thread for each expert.
__global__ void __launch_bounds__(kMaxExperts)
    sort_kernel(SortedPicks sorted, const Choice* choices, int picks, int chosen, ExpertArray experts) {
  __shared__ int counts[kMaxExperts], next_ranks[kMaxExperts], groups_used;
  start_next_kernel();
  await_inputs();
  const int own = threadIdx.x;
  counts[own] = 0;
  __syncthreads();
  for (int pick = own; pick < picks; pick += blockDim.x) atomicAdd(&counts[choices[pick].expert], 1);
  __syncthreads();

  int rank = 0, group = 0;
  for (int expert = 0; expert < own; ++expert) {
    rank += counts[expert];
    group += divide_up(counts[expert], PickGroup::kMaxPicks);
  }
  next_ranks[own] = rank;
  for (int done = 0; done < counts[own]; done += PickGroup::kMaxPicks) {
    sorted.groups[group++] = {experts.first + own * experts.stride, own, rank + done,
                              min(counts[own] - done, +PickGroup::kMaxPicks)};
  }
  if (own == experts.count - 1) groups_used = group;
  __syncthreads();

  for (group = groups_used + own; group < most_groups(picks, experts.count); group += blockDim.x)
    sorted.groups[group] = {};
  for (int pick = own; pick < picks; pick += blockDim.x) {
    rank = atomicAdd(&next_ranks[choices[pick].expert], 1);
    sorted.ranks[pick] = rank;
    sorted.rows[rank] = pick / chosen;
  }
}

// A thread for each number, here and below.
__global__ void gate_kernel(Rows gates, const float* ups, Gating gating, const float* row_logits) {
  start_next_kernel();
  await_inputs();
  const int column = blockIdx.y * kThreads + threadIdx.x;
  if (column >= gates.width) return;
  float* value = row_of(gates, blockIdx.x) + column;
  float gate = *value, up = ups[value - gates.data];
  if (gating.limit > 0) {
    // Comparisons, which let a NaN through.
    gate = gate > gating.limit ? gating.limit : gate;
    up = fabsf(up) > gating.limit ? copysignf(gating.limit, up) : up;
  }
  const float share = row_logits != nullptr ? 1 / (1 + expf(-row_logits[blockIdx.x])) : 1;
  *value = activated(gating.activation, gate * gating.sharpness) *
           ((up + gating.up_offset) / gating.sharpness * share);
}

__global__ void add_kernel(Rows sum, const float* outputs, const Choice* choices, const int32_t* ranks,
                           int chosen) {
  start_next_kernel();
  await_inputs();
  const int column = blockIdx.y * kThreads + threadIdx.x, first = blockIdx.x * chosen;
  if (column >= sum.width) return;
  float total = row_of(sum, blockIdx.x)[column];
  for (int pick = first; pick < first + chosen; ++pick)
    total += choices[pick].weight * outputs[static_cast<size_t>(ranks[pick]) * sum.width + column];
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
  launch<choose_kernel>(device, {dim3(ballot.logits.count), round_up(ballot.logits.width, kLanes)}, ballot);
}

void sort_picks(const Device& device, const SortedPicks& sorted, std::span<const Choice> choices, int chosen,
                const ExpertArray& experts) {
  const int picks = static_cast<int>(choices.size());
  const int threads = round_up(std::clamp(picks / 8, experts.count, kMaxExperts), kLanes);
  launch<sort_kernel>(device, {dim3(1), threads}, sorted, choices.data(), picks, chosen, experts);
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
