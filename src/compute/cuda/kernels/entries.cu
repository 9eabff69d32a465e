// Kernels that write, pool and choose entries. No launch depends on a position, so a captured step serves
// any.
#include <cfloat>

#include "compute/cuda/kernels/entries.cuh"
#include "compute/cuda/kernels/ranking.cuh"

namespace turing::cuda {
namespace {

constexpr int kThreads = 256;
constexpr int kWarps = kThreads / kLanes;
constexpr int kScoredSlabs = 4;  // of entries, that a warp scores together
constexpr int kScoredEntries = kScoredSlabs * kSlabEntries;
constexpr int kPoolingLanes = 8;  // that share one feature's positions

// A block for each row.
__global__ void store_kernel(Entries entries, Rows front, Rows back, StepRows step) {
  start_next_kernel();
  await_inputs();
  const int row = blockIdx.x, position = step.positions[row];
  if (!entries.shape.ends_at(position)) return;
  uint16_t* entry = entry_of(entries, first_page_of(step, row), position / entries.shape.span);
  for (int i = threadIdx.x; i < entries.stride(); i += kThreads) {
    const float value = i < front.width           ? row_of(front, row)[i]
                        : i < entries.shape.width ? row_of(back, row)[i - front.width]
                                                  : 0;
    entry[i] = static_cast<uint16_t>(to_pair(clamp_to_half(value), 0));
  }
}

// A thread for each pair of each row.
__global__ void turn_kernel(Rows rows, int head_width, Turning turning, StepRows step) {
  start_next_kernel();
  const Rotary& rotary = turning.rotary;
  const int position = step.positions[blockIdx.x] - turning.lag, index = blockIdx.y * kThreads + threadIdx.x;
  const int head = index / rotary.pairs, i = index % rotary.pairs;
  const float angle = __fmul_rn(turning.is_backwards ? -position : position, rotary.frequencies[i]);
  const float cosine = cosf(angle) * rotary.scale, sine = sinf(angle) * rotary.scale;
  await_inputs();
  if (head >= rows.width / head_width) return;
  const int gap = turning.pairs_are_neighbours ? 1 : rotary.pairs;
  float* pair = row_of(rows, blockIdx.x) + (head + 1) * head_width - 2 * rotary.pairs +
                (turning.pairs_are_neighbours ? 2 * i : i);
  const float x = pair[0], y = pair[gap];
  pair[0] = x * cosine - y * sine;
  pair[gap] = y * cosine + x * sine;
}

// A few neighbouring threads for each feature of each row.
__global__ void pool_kernel(Pooling pooling, StepRows step) {
  start_next_kernel();
  const int row = blockIdx.x, width = pooling.output.width, gates = pooling.members.shape.width / 2;
  const int end = step.positions[row] + 1, own = end - pooling.span, first_page = first_page_of(step, row);
  const int begin = end % pooling.span != 0 ? end : pooling.overlaps && own > 0 ? own - pooling.span : own;
  const int column = (blockIdx.y * kThreads + threadIdx.x) / kPoolingLanes,
            part = threadIdx.x % kPoolingLanes;
  await_inputs();
  float peak = -FLT_MAX, total = 0, sum = 0;
#pragma unroll 4
  for (int position = begin + part; position < end && column < width; position += kPoolingLanes) {
    const uint16_t* member = entry_of(pooling.members, first_page, position);
    const int feature = pooling.overlaps && position >= own ? width + column : column;
    const float gate =
        first_of(member[gates + feature]) + pooling.bias[position % pooling.span * gates + feature];
    const float next_peak = fmaxf(peak, gate), kept = expf(peak - next_peak), weight = expf(gate - next_peak);
    total = total * kept + weight;
    sum = sum * kept + weight * first_of(member[feature]);
    peak = next_peak;
  }
  float mean = 0;
  if (begin < end) {
    const float share = expf(peak - lanes_max<kPoolingLanes>(peak));
    mean = lanes_sum<kPoolingLanes>(sum * share) / lanes_sum<kPoolingLanes>(total * share);
  }
  if (part == 0 && column < width) row_of(pooling.output, row)[column] = mean;
}

// Blocks are [rows, any number]. Their warps take turns with entries, and go through the heads for each.
__global__ void __launch_bounds__(kThreads)
    score_kernel(const __grid_constant__ Selection selection, StepRows step, int first_row) {
  start_next_kernel();
  const int row = first_row + blockIdx.x, heads = selection.weights.width, width = selection.keys.shape.width;
  const int count = selection.keys.shape.count_at(step.positions[row]), first_page = first_page_of(step, row);
  const int lane = lane_index();
  await_inputs();
  if (count <= selection.chosen.width) return;
  for (int first = (warp_index() * gridDim.y + blockIdx.y) * kScoredEntries; first < count;
       first += gridDim.y * kWarps * kScoredEntries) {
    const uint16_t* entries[kScoredSlabs];
#pragma unroll
    for (int n = 0; n < kScoredSlabs; ++n)
      entries[n] = entry_of(selection.keys, first_page, min(first + n * kSlabEntries + lane / 4, count - 1));
    float scores[kScoredSlabs][2] = {};
    for (int head = 0; head < heads; head += kSlabHeads) {
      float products[kScoredSlabs][4] = {};
#pragma unroll 2
      for (int slab = 0; slab * kSlabFeatures < width; ++slab) {
        const QuerySlab queries(row_of(selection.queries, row) + head * width, heads - head, width, slab);
#pragma unroll
        for (int n = 0; n < kScoredSlabs; ++n)
          queries.multiply(products[n], load_slab(entries[n], width, slab));
      }
#pragma unroll
      for (int side = 0; side < 2; ++side) {
        const int own = head + side * 8 + lane / 4;
        const float weight = own < heads ? row_of(selection.weights, row)[own] : 0;
#pragma unroll
        for (int i = 0; i < 2 * kScoredSlabs; ++i)
          scores[i / 2][i % 2] += weight * fmaxf(products[i / 2][2 * side + i % 2], 0);
      }
    }
#pragma unroll
    for (int i = 0; i < 2 * kScoredSlabs; ++i) {
      const float score = strided_lanes_sum<4>(scores[i / 2][i % 2]);
      const int entry = first + i / 2 * kSlabEntries + 2 * lane + i % 2;
      if (lane < 4 && entry < count) row_of(selection.scores, blockIdx.x)[entry] = score;
    }
  }
}

// A block for each row.
__global__ void __launch_bounds__(kRankingThreads)
    choose_kernel(Selection selection, StepRows step, int first_row) {
  start_next_kernel();
  const int row = first_row + blockIdx.x, budget = selection.chosen.width, thread = threadIdx.x;
  const int count = selection.keys.shape.count_at(step.positions[row]);
  await_inputs();
  float* chosen = row_of(selection.chosen, row);
  if (count <= budget) {
    for (int entry = thread; entry < count; entry += blockDim.x) chosen[entry] = entry;
    return;
  }
  keep_best(chosen, budget, row_of(selection.scores, blockIdx.x), count, 0);
}

}  // namespace

void store_entries(const Device& device, const Entries& entries, Rows front, Rows back,
                   const StepRows& step) {
  launch<store_kernel>(device, {dim3(front.count), kThreads}, entries, front, back, step);
}

void turn(const Device& device, Rows rows, int head_width, const Turning& turning, const StepRows& step) {
  const int pairs = rows.width / head_width * turning.rotary.pairs;
  if (pairs == 0) return;
  launch<turn_kernel>(device, {dim3(rows.count, divide_up(pairs, kThreads)), kThreads}, rows, head_width,
                      turning, step);
}

void pool(const Device& device, const Pooling& pooling, const StepRows& step) {
  launch<pool_kernel>(
      device,
      {dim3(pooling.output.count, divide_up(pooling.output.width * kPoolingLanes, kThreads)), kThreads},
      pooling, step);
}

void select(const Device& device, const Selection& selection, const StepRows& step) {
  for (int first = 0; first < selection.chosen.count; first += kSelectedRows) {
    const int rows = std::min(kSelectedRows, selection.chosen.count - first);
    const int blocks = std::min(divide_up(2 * device.multiprocessors, rows),
                                divide_up(selection.scores.width, kScoredEntries));
    launch<score_kernel>(device, {dim3(rows, blocks), kThreads}, selection, step, first);
    launch<choose_kernel>(device, {dim3(rows), kRankingThreads}, selection, step, first);
  }
}

}  // namespace turing::cuda
