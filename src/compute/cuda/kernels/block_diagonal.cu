// Products whose groups of rows each have an input of their own. Each group is multiplied as an expert would
// be.
#include <algorithm>

#include "compute/cuda/footprint.hpp"
#include "compute/cuda/kernels/common.cuh"
#include "compute/cuda/kernels/latent.hpp"
#include "compute/cuda/kernels/mixing.hpp"

namespace turing::cuda {
namespace {

constexpr int kThreads = 256;
constexpr int kRowLanes = kChunkColumns / 8;
constexpr int kLongRow = 1024;  // columns, from which a row is worth a block

// Half a warp for each row, of one token and group. Its first `columns` become fragments, and the rest end
// its output.
__global__ void __launch_bounds__(kThreads)
    split_kernel(Fragments fragments, Rows output, Rows input, int columns) {
  start_next_kernel();
  await_inputs();
  const int row = (blockIdx.x * kThreads + threadIdx.x) / kRowLanes, lane = threadIdx.x % kRowLanes;
  const float* x = row_of(input, min(row, input.count - 1));
  const auto peak_of = [](float4 v) {
    return fmaxf(fmaxf(fabsf(v.x), fabsf(v.y)), fmaxf(fabsf(v.z), fabsf(v.w)));
  };
  float peak = 0;
#pragma unroll 4
  for (int i = 8 * lane; i < columns; i += kChunkColumns) {
    const auto [a, b] = EightFloats(x + i, columns - i);
    peak = fmaxf(peak, fmaxf(peak_of(a), peak_of(b)));
  }
  const HalfScale scale = half_scale_for(lanes_max<kRowLanes>(peak));
  if (row >= input.count) return;
  if (lane == 0) fragments.scales[row] = scale.factor;
  for (int i = 8 * lane; i < fragments.chunks * kChunkColumns; i += kChunkColumns) {
    const auto [a, b] = EightFloats(x + i, columns - i);
    *fragment_of(fragments, row, i) = to_halves(a, b, scale.inverse);
  }
#pragma unroll 4
  for (int i = columns + lane; i < input.width; i += kRowLanes)
    row_of(output, row)[output.width - input.width + i] = x[i];
}

}  // namespace

void multiply_block_diagonal(const Device& device, Rows output, Rows input, const Tiles& tiles, int columns,
                             int groups, std::span<float> workspace) {
  if (input.count == 0) return;
  const int rows = tiles.rows / groups, most_picks = group_picks(input.count);
  const ExpertArray matrices{static_cast<std::byte*>(tiles.data),
                             static_cast<size_t>(matrix_footprint(tiles.type, rows, columns)), groups};
  // Fragments take half a float for each column, and come in whole groups of tokens.
  const int floats = tiles.chunks * kChunkColumns / 2;
  int room = (static_cast<int>(workspace.size()) / (floats + 1) - kGroupTokens) / groups;
  if (room > most_picks) {
    // Rounds of about one size, in whole groups of picks: a short one would leave most of the device idle.
    room -= room % most_picks;
    room = round_up(divide_up(input.count, divide_up(input.count, room)), most_picks);
  }
  for (int first = 0; first < input.count; first += room) {
    const int count = std::min(room, input.count - first);
    const Rows from{input.row(first), count * groups, input.width / groups};
    const Rows to{output.row(first), from.count, output.width / groups};
    const Fragments fragments{reinterpret_cast<uint4*>(workspace.data()), workspace.last(from.count).data(),
                              from.count, tiles.chunks, true};
    if (from.width == columns && columns >= kLongRow) {
      make_fragments(device, fragments, from, {});
    } else {
      launch<split_kernel>(device, {dim3(divide_up(from.count * kRowLanes, kThreads)), kThreads}, fragments,
                           to, from, columns);
    }
    const GroupedProduct product{.input = fragments,
                                 .in_turn = matrices,
                                 .type = tiles.type,
                                 .rows = rows,
                                 .output = to.data,
                                 .output_stride = to.width};
    const int blocks = groups * divide_up(count, most_picks);
    if (most_picks == kNarrowPicks) {
      multiply_narrow_groups(device, product, blocks, groups);
    } else {
      multiply_wide_groups(device, product, blocks);
    }
  }
}

}  // namespace turing::cuda
