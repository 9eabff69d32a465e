// Attention for prompts. A warp takes sixteen rows of one query head. The warps of a block share a key
// head, and as far as possible their rows, so that they find each other's pages in the first-level cache.
#include "compute/cuda/kernels/attention.cuh"

namespace turing::cuda {
namespace {

constexpr int kWarpRows = 16;
constexpr int kWarps = kRunRows / kWarpRows;

template <int Width>
__global__ void __launch_bounds__(kWarps* kLanes, 1)
    run_kernel(const __grid_constant__ Attention attention, const SequenceRows* runs) {
  start_next_kernel();
  await_inputs();
  // Later rows see more, so they start first.
  const SequenceRows run = runs[gridDim.z - 1 - blockIdx.z];
  const int group = gridDim.x, key_head = blockIdx.y, task = blockIdx.x * kWarps + warp_index();
  const int first_row = run.first_row + task / group * kWarpRows;
  const int last_row = min(first_row + kWarpRows, run.first_row + run.row_count) - 1;
  if (first_row > last_row) return;
  const int head = key_head * group + task % group, width = attention.pages.head_width;
  const int own_row = first_row + lane_index() / 4;

  QueryTile<Width, 2> tile;
#pragma unroll
  for (int side = 0; side < 2; ++side)
    tile.set_query(side, attention, min(own_row + 8 * side, last_row), head);
  const int last_page = attention.horizons[last_row] / kPageTokens;
  const int32_t* table = attention.page_tables + run.first_page;
  int index = first_visible(attention, first_row) / kPageTokens;
  for (int page = table[index]; index <= last_page; ++index) {
    const int next = table[min(index + 1, last_page)];
    tile.visit(attention, page_of(attention.pages, page, key_head), index * kPageTokens);
    page = next;
  }

#pragma unroll
  for (int side = 0; side < 2; ++side) {
    const float gain = 1 / with_sink(attention, head, tile.peaks[side], lanes_sum<4>(tile.totals[side]));
    if (own_row + 8 * side > last_row) continue;
    float* output = row_of(attention.output, own_row + 8 * side) + head * width;
#pragma unroll
    for (int i = 0; i < Width / 4; ++i) {
      const int feature = i / 2 * 8 + lane_index() % 4 * 2 + i % 2;
      if (feature < width) output[feature] = tile.sums[i / 2][2 * side + i % 2] * gain;
    }
  }
}

}  // namespace

void attend_runs(const Device& device, const Attention& attention, std::span<const SequenceRows> runs) {
  if (runs.empty()) return;
  with_head_width(attention.pages.stored_width, [&]<int Width>() {
    const int key_heads = attention.pages.heads,
              group = attention.queries.width / attention.pages.head_width / key_heads;
    launch<run_kernel<Width>>(device, {dim3(group, key_heads, runs.size()), kWarps * kLanes}, attention,
                              runs.data());
  });
}

}  // namespace turing::cuda
