// Attention for prompts. A warp takes sixteen rows of one query head. The warps of a block share a key
// head, and as far as possible their rows; each page comes into shared memory while the last one is used.
#include "compute/cuda/kernels/attention.cuh"

namespace turing::cuda {
namespace {

constexpr int kWarpRows = 16;
constexpr int kWarps = kRunRows / kWarpRows;

template <int Width>
constexpr int kPageWords = 2 * kPageTokens* Width * sizeof(uint16_t) / sizeof(uint4);

// The features of the output that one pass over the pages makes. Only on sm_90 do the queries and the sums of
// a head of 256 fit the registers together; elsewhere each half computes the scores anew.
#if __CUDA_ARCH__ == 900
constexpr int kMostPassFeatures = 256;
#else
constexpr int kMostPassFeatures = 128;
#endif

template <int Width>
__global__ void __launch_bounds__(kWarps* kLanes, 1)
    run_kernel(const __grid_constant__ Attention attention, const SequenceRows* runs) {
  start_next_kernel();
  // Later rows see more, so they start first.
  const SequenceRows run = runs[gridDim.z - 1 - blockIdx.z];
  const int group = gridDim.x, key_head = blockIdx.y, task = blockIdx.x * kWarps + warp_index();
  const int final_row = run.first_row + run.row_count - 1;
  const auto first_row_of = [&](int warp) -> int {
    return run.first_row + (blockIdx.x * kWarps + warp) / group * kWarpRows;
  };
  if (first_row_of(0) > final_row) return;
  const int head = key_head * group + task % group, own_row = first_row_of(warp_index()) + lane_index() / 4;
  const int last_page =
      attention.horizons[min(first_row_of(kWarps - 1) + kWarpRows - 1, final_row)] / kPageTokens;
  const int32_t* table = attention.page_tables + run.first_page;
  const int first_page = first_visible(attention, first_row_of(0)) / kPageTokens;
  await_inputs();

  const auto stage_of = [](int at) { return dynamic_shared<uint4>() + at % 2 * kPageWords<Width>; };
  const auto fetch = [&](int at) {
    const auto* from =
        reinterpret_cast<const uint4*>(page_of(attention.pages, table[at], key_head)) + threadIdx.x;
    uint4* to = stage_of(at) + threadIdx.x;
#pragma unroll
    for (int i = 0; i < kPageWords<Width>; i += kWarps * kLanes) start_copy(to + i, from + i);
    end_copy_batch();
  };
  fetch(first_page);

  constexpr int kFeatures = Width < kMostPassFeatures ? Width : kMostPassFeatures;
  static_assert(Width % kFeatures == 0);
  QueryTile<Width, 2, kFeatures> tile;
#pragma unroll
  for (int side = 0; side < 2; ++side)
    tile.set_query(side, attention, min(own_row + 8 * side, final_row), head);

  int first_feature = 0;
  do {
    if (first_feature > 0) {
      __syncthreads();  // until no warp reads the stages
      fetch(first_page);
      tile.restart();
    }
    for (int index = first_page; index <= last_page; ++index) {
      await_copies<0>();
      __syncthreads();
      if (index < last_page) fetch(index + 1);
      tile.visit(attention, stage_of(index), index * kPageTokens, first_feature);
    }

    const int width = attention.pages.head_width;
#pragma unroll
    for (int side = 0; side < 2; ++side) {
      const float gain = 1 / with_sink(attention, head, tile.peaks[side], lanes_sum<4>(tile.totals[side]));
      if (own_row + 8 * side > final_row) continue;
      float* output = row_of(attention.output, own_row + 8 * side) + head * width;
#pragma unroll
      for (int i = 0; i < kFeatures / 4; ++i) {
        const int feature = first_feature + tile.feature(i);
        if (feature < width) output[feature] = tile.sum(side, i) * gain;
      }
    }
  } while (kFeatures < Width && (first_feature += kFeatures) < Width);
}

}  // namespace

void attend_runs(const Device& device, const Attention& attention, std::span<const SequenceRows> runs) {
  if (runs.empty()) return;
  with_head_width(attention.pages.stored_width, [&]<int Width>() {
    const int key_heads = attention.pages.heads,
              group = attention.queries.width / attention.pages.head_width / key_heads;
    const Grid grid{dim3(group, key_heads, runs.size()), kWarps * kLanes,
                    2 * kPageWords<Width> * sizeof(uint4)};
    launch<run_kernel<Width>>(device, grid, attention, runs.data());
  });
}

}  // namespace turing::cuda
