// Kernels that write, pool, choose and attend to entries. No launch depends on a position, so a captured step
// serves any.
#include <cfloat>

#include "compute/cuda/kernels/common.cuh"
#include "compute/cuda/kernels/latent.hpp"

namespace turing::cuda {
namespace {

constexpr int kThreads = 256;
constexpr int kWarps = kThreads / kLanes;
constexpr int kHeads = 4;  // that a thread multiplies one entry by
constexpr int kScoringBlocks = 16;

// Where the row's sequence starts in a table of pages.
__device__ int first_page_of(const StepRows& step, int row) {
  int low = 0;
  for (int high = step.sequence_count; high - low > 1;) {
    const int middle = (low + high) / 2;
    (step.sequences[middle].first_row <= row ? low : high) = middle;
  }
  return step.sequences[low].first_page;
}

__device__ uint16_t* entry_of(const Entries& entries, int first_page, int entry) {
  return entries.data + entries.shape.place_of(entry, entries.tables + first_page) * entries.stride();
}

// products[h] = queries[h] . entry, for `count` heads; the rest repeat the last.
__device__ void multiply_entry(float (&products)[kHeads], const float* queries, int count,
                               const uint16_t* entry, int width) {
#pragma unroll
  for (float& product : products) product = 0;
  for (int first = 0; first < width; first += kEntryAlignment) {
    const uint4 pairs = *reinterpret_cast<const uint4*>(entry + first);
#pragma unroll
    for (int i = 0; i < kEntryAlignment; ++i) {
      if (first + i >= width) break;
      const float feature = first_of(word(pairs, i / 2) >> i % 2 * 16);
#pragma unroll
      for (int h = 0; h < kHeads; ++h)
        products[h] += queries[min(h, count - 1) * width + first + i] * feature;
    }
  }
}

// A block for each row, here and below.
__global__ void store_kernel(Entries entries, Rows front, Rows back, StepRows step) {
  await_inputs();
  const int row = blockIdx.x, position = step.positions[row];
  if (!entries.shape.ends_at(position)) return;
  uint16_t* entry = entry_of(entries, first_page_of(step, row), position / entries.shape.span);
  for (int i = threadIdx.x; i < entries.shape.width; i += kThreads) {
    const float value = i < front.width ? row_of(front, row)[i] : row_of(back, row)[i - front.width];
    entry[i] = static_cast<uint16_t>(to_pair(clamp_to_half(value), 0));
  }
}

__global__ void turn_kernel(Rows rows, int head_width, Turning turning, StepRows step) {
  await_inputs();
  const Rotary& rotary = turning.rotary;
  const int position = step.positions[blockIdx.x] - turning.lag;
  const int gap = turning.pairs_are_neighbours ? 1 : rotary.pairs;
  for (int index = threadIdx.x; index < rows.width / head_width * rotary.pairs; index += kThreads) {
    const int head = index / rotary.pairs, i = index % rotary.pairs;
    const float angle = __fmul_rn(turning.is_backwards ? -position : position, rotary.frequencies[i]);
    const float cosine = cosf(angle) * rotary.scale, sine = sinf(angle) * rotary.scale;
    float* pair = row_of(rows, blockIdx.x) + (head + 1) * head_width - 2 * rotary.pairs +
                  (turning.pairs_are_neighbours ? 2 * i : i);
    const float x = pair[0], y = pair[gap];
    pair[0] = x * cosine - y * sine;
    pair[gap] = y * cosine + x * sine;
  }
}

__global__ void pool_kernel(Pooling pooling, StepRows step) {
  await_inputs();
  const int row = blockIdx.x, width = pooling.output.width, gates = pooling.members.shape.width / 2;
  const int end = step.positions[row] + 1, own = end - pooling.span, first_page = first_page_of(step, row);
  const int begin = end % pooling.span != 0 ? end : pooling.overlaps && own > 0 ? own - pooling.span : own;
  for (int i = threadIdx.x; i < width; i += kThreads) {
    float peak = -FLT_MAX, total = 0, sum = 0;
    for (int position = begin; position < end; ++position) {
      const uint16_t* member = entry_of(pooling.members, first_page, position);
      const int feature = pooling.overlaps && position >= own ? width + i : i;
      const float gate =
          first_of(member[gates + feature]) + pooling.bias[position % pooling.span * gates + feature];
      const float next_peak = fmaxf(peak, gate), kept = expf(peak - next_peak),
                  weight = expf(gate - next_peak);
      total = total * kept + weight;
      sum = sum * kept + weight * first_of(member[feature]);
      peak = next_peak;
    }
    row_of(pooling.output, row)[i] = begin < end ? sum / total : 0;
  }
}

// A score as an integer of the same order. A NaN counts as 0.
__device__ uint32_t rank_of(float score) {
  const uint32_t bits = __float_as_uint(score < 0 || score > 0 ? score : 0);
  return bits >> 31 != 0 ? ~bits : bits | 1U << 31;
}

// A thread for each entry.
__global__ void score_kernel(Selection selection, StepRows step, int first_row) {
  await_inputs();
  const int row = first_row + blockIdx.x, heads = selection.weights.width, width = selection.keys.shape.width;
  const int count = selection.keys.shape.count_at(step.positions[row]), first_page = first_page_of(step, row);
  if (count <= selection.chosen.width) return;
  for (int entry = blockIdx.y * kThreads + threadIdx.x; entry < count; entry += gridDim.y * kThreads) {
    float score = 0;
    for (int head = 0; head < heads; head += kHeads) {
      float products[kHeads];
      multiply_entry(products, row_of(selection.queries, row) + head * width, heads - head,
                     entry_of(selection.keys, first_page, entry), width);
#pragma unroll
      for (int h = 0; h < kHeads; ++h) {
        if (head + h < heads) score += row_of(selection.weights, row)[head + h] * fmaxf(products[h], 0);
      }
    }
    row_of(selection.scores, blockIdx.x)[entry] = score;
  }
}

// Of counts, which floats hold exactly.
__device__ int block_count(int own) {
  __shared__ float warps[kWarps];
  const float sum = lanes_sum(own);
  __syncthreads();
  if (lane_index() == 0) warps[warp_index()] = sum;
  __syncthreads();
  float total = 0;
  for (const float part : warps) total += part;
  return static_cast<int>(total);
}

// Finds the least rank that is chosen, a bit at a time. Then each thread writes what is chosen of its own
// run.
__global__ void __launch_bounds__(kThreads) choose_kernel(Selection selection, StepRows step, int first_row) {
  __shared__ int better[kThreads], equal[kThreads];
  await_inputs();
  const int row = first_row + blockIdx.x, budget = selection.chosen.width, thread = threadIdx.x;
  const int count = selection.keys.shape.count_at(step.positions[row]);
  float* chosen = row_of(selection.chosen, row);
  if (count <= budget) {
    for (int entry = thread; entry < count; entry += blockDim.x) chosen[entry] = entry;
    return;
  }
  const float* scores = row_of(selection.scores, blockIdx.x);
  uint32_t least = 0;
  for (uint32_t bit = 1U << 31; bit != 0; bit >>= 1) {
    int own = 0;
    for (int entry = thread; entry < count; entry += kThreads) own += rank_of(scores[entry]) >= (least | bit);
    if (block_count(own) >= budget) least |= bit;
  }

  const int run = divide_up(count, kThreads), begin = thread * run, end = min(begin + run, count);
  better[thread] = equal[thread] = 0;
  for (int entry = begin; entry < end; ++entry) {
    better[thread] += rank_of(scores[entry]) > least;
    equal[thread] += rank_of(scores[entry]) == least;
  }
  int ties = budget - block_count(better[thread]);  // that there is room for
  for (int other = 0; other < thread && begin < end; ++other) {
    chosen += better[other] + min(equal[other], ties);
    ties = max(0, ties - equal[other]);
  }
  for (int entry = begin; entry < end; ++entry) {
    const uint32_t rank = rank_of(scores[entry]);
    if (rank > least || (rank == least && ties-- > 0)) *chosen++ = entry;
  }
}

// A block takes a few heads of a row through its entries, kThreads at a time: a thread scores one entry, a
// warp weighs one head's scores, and a thread sums some features.
__global__ void __launch_bounds__(kThreads)
    attend_kernel(const __grid_constant__ EntryAttention attention, StepRows step) {
  constexpr int kFeatures = kMaxEntryWidth / kThreads;
  __shared__ float queries[kHeads * kMaxEntryWidth], weights[kHeads][kThreads];
  __shared__ float peaks[kHeads], totals[kHeads], kept[kHeads];
  __shared__ const uint16_t* entries[kThreads];
  await_inputs();
  const int row = blockIdx.x, first_head = blockIdx.y * kHeads,
            heads = min(kHeads, attention.heads - first_head);
  const int width = attention.entries[0].shape.width, value_width = attention.output.width / attention.heads;
  const int first_page = first_page_of(step, row), thread = threadIdx.x;
  for (int i = thread; i < heads * width; i += kThreads)
    queries[i] = row_of(attention.queries, row)[first_head * width + i] * attention.scale;
  if (thread < kHeads) {
    const bool sinks = attention.sinks != nullptr && thread < heads;
    peaks[thread] = sinks ? attention.sinks[first_head + thread] : -FLT_MAX;
    totals[thread] = sinks ? 1 : 0;
  }

  float sums[kFeatures][kHeads] = {};
  for (int source = 0; source < AttendEntriesArgs::kSources; ++source) {
    const Entries& cache = attention.entries[source];
    const Sight& sight = attention.sights[source];
    if (cache.data == nullptr) continue;
    const int ended = cache.shape.count_at(step.positions[row]), seen = sight.count(ended);
    for (int first = 0; first < seen; first += kThreads) {
      const int count = min(kThreads, seen - first);
      __syncthreads();
      if (thread < count) {
        entries[thread] = entry_of(cache, first_page, sight.entry(row, ended, first + thread));
        float products[kHeads];
        multiply_entry(products, queries, heads, entries[thread], width);
#pragma unroll
        for (int h = 0; h < kHeads; ++h) weights[h][thread] = products[h];
      }
      __syncthreads();
      if (const int h = warp_index(); h < kHeads) {
        const float before = peaks[h];
        float peak = before, total = 0;
        for (int i = lane_index(); i < count; i += kLanes) peak = fmaxf(peak, weights[h][i]);
        peak = lanes_max(peak);
        for (int i = lane_index(); i < count; i += kLanes)
          total += weights[h][i] = expf(weights[h][i] - peak);
        total = lanes_sum(total);
        if (lane_index() == 0) {
          kept[h] = expf(before - peak);
          totals[h] = totals[h] * kept[h] + total;
          peaks[h] = peak;
        }
      }
      __syncthreads();
#pragma unroll
      for (int f = 0; f < kFeatures; ++f) {
        const int feature = f * kThreads + thread;
        if (feature >= value_width) break;
#pragma unroll
        for (int h = 0; h < kHeads; ++h) sums[f][h] *= kept[h];
        for (int i = 0; i < count; ++i) {
          const float value = first_of(entries[i][feature]);
#pragma unroll
          for (int h = 0; h < kHeads; ++h) sums[f][h] += weights[h][i] * value;
        }
      }
    }
  }
#pragma unroll
  for (int f = 0; f < kFeatures; ++f) {
    const int feature = f * kThreads + thread;
#pragma unroll
    for (int h = 0; h < kHeads; ++h) {
      if (feature < value_width && h < heads)
        row_of(attention.output, row)[(first_head + h) * value_width + feature] = sums[f][h] / totals[h];
    }
  }
}

}  // namespace

void store_entries(const Device& device, const Entries& entries, Rows front, Rows back,
                   const StepRows& step) {
  launch<store_kernel>(device, {dim3(front.count), kThreads}, entries, front, back, step);
}

void turn(const Device& device, Rows rows, int head_width, const Turning& turning, const StepRows& step) {
  launch<turn_kernel>(device, {dim3(rows.count), kThreads}, rows, head_width, turning, step);
}

void pool(const Device& device, const Pooling& pooling, const StepRows& step) {
  launch<pool_kernel>(device, {dim3(pooling.output.count), kThreads}, pooling, step);
}

void select(const Device& device, const Selection& selection, const StepRows& step) {
  const int blocks = std::min(kScoringBlocks, divide_up(selection.scores.width, kThreads));
  for (int first = 0; first < selection.chosen.count; first += kSelectedRows) {
    const int rows = std::min(kSelectedRows, selection.chosen.count - first);
    launch<score_kernel>(device, {dim3(rows, blocks), kThreads}, selection, step, first);
    launch<choose_kernel>(device, {dim3(rows), kThreads}, selection, step, first);
  }
}

void attend_entries(const Device& device, const EntryAttention& attention, const StepRows& step) {
  launch<attend_kernel>(device, {dim3(attention.output.count, divide_up(attention.heads, kHeads)), kThreads},
                        attention, step);
}

}  // namespace turing::cuda
