// Attention for rows that are decoded. A block takes one split of one row, for up to eight query heads
// that share a key head, and each of its warps a page of every span. A second kernel merges the splits.
#include <algorithm>

#include "compute/cuda/kernels/attention.cuh"

namespace turing::cuda {
namespace {

constexpr int kWarps = kSpanTokens / kPageTokens;
constexpr int kBlockHeads = 8;

// A softmax over some of the positions, not yet divided by its total.
template <int Width>
struct Partial {
  float sums[Width];
  float peak;
  float total;
};

struct Merged {
  float sum = 0;
  float peak = kNoPeak;
  float total = 0;
};

template <int Most, int Width>
__device__ Merged merge(const Partial<Width>* partials, int count, int feature) {
  float peaks[Most], totals[Most], sums[Most];
  Merged merged;
#pragma unroll
  for (int i = 0; i < Most; ++i) {
    peaks[i] = i < count ? partials[i].peak : kNoPeak;
    totals[i] = i < count ? partials[i].total : 0;
    sums[i] = i < count ? partials[i].sums[feature] : 0;
    merged.peak = fmaxf(merged.peak, peaks[i]);
  }
#pragma unroll
  for (int i = 0; i < Most; ++i) {
    const float weight = exp2f(peaks[i] - merged.peak);
    merged.total = fmaf(totals[i], weight, merged.total);
    merged.sum = fmaf(sums[i], weight, merged.sum);
  }
  return merged;
}

// `partials` are [row][query head][split].
template <int Width>
__global__ void __launch_bounds__(kWarps* kLanes, 1)
    split_kernel(const __grid_constant__ Attention attention, const SequenceRows* rows,
                 Partial<Width>* partials) {
  start_next_kernel();
  const SequenceRows row = rows[blockIdx.x];
  const int position = attention.horizons[row.first_row], split = blockIdx.z, lane = lane_index();
  if (split * kSpanTokens > position) return;
  const int heads = attention.queries.width / attention.pages.head_width,
            group = heads / attention.pages.heads;
  const int key_head = blockIdx.y % attention.pages.heads;
  const int skipped = blockIdx.y / attention.pages.heads * kBlockHeads;
  const int first_head = key_head * group + skipped, head_count = min(group - skipped, kBlockHeads);

  constexpr int kStride = kMaxSplits * kWarps;
  const int first_page = first_visible(attention, row.first_row) / kPageTokens,
            last_page = position / kPageTokens;
  int index = split * kWarps + warp_index();
  index += round_up(max(first_page - index, 0), kStride);
  const auto fetch = [&](int at) -> const uint16_t* {
    if (at > last_page) return nullptr;
    const uint16_t* page = page_of(attention.pages, attention.page_tables[row.first_page + at], key_head);
    for (int line = lane; line < Width; line += kLanes) prefetch(page + line * 2 * kPageTokens);
    return page;
  };
  const uint16_t* page = fetch(index);
  await_inputs();

  QueryTile<Width, 1> tile;
  const int head = first_head + min(lane / 4, head_count - 1);
  tile.set_query(0, attention, row.first_row, head);
  for (; page != nullptr; index += kStride) {
    const uint16_t* next = fetch(index + kStride);
    tile.visit(attention, reinterpret_cast<const uint4*>(page), index * kPageTokens);
    page = next;
  }

  auto* shared = dynamic_shared<Partial<Width>>();  // [head][warp]
  Partial<Width>& own = shared[lane / 4 * kWarps + warp_index()];
  const float total = lanes_sum<4>(tile.totals[0]);
  if (lane % 4 == 0) {
    own.peak = tile.peaks[0];
    own.total = total;
  }
#pragma unroll
  for (int i = 0; i < Width / 4; ++i) own.sums[i / 2 * 8 + lane % 4 * 2 + i % 2] = tile.sum(0, i);
  __syncthreads();

  for (int i = threadIdx.x; i < head_count * Width; i += kWarps * kLanes) {
    const Merged merged = merge<kWarps>(shared + i / Width * kWarps, kWarps, i % Width);
    Partial<Width>& partial = partials[(blockIdx.x * heads + first_head + i / Width) * gridDim.z + split];
    partial.sums[i % Width] = merged.sum;
    if (i % Width == 0) {
      partial.peak = merged.peak;
      partial.total = merged.total;
    }
  }
}

// A block for each head of each row, and a thread for each feature.
template <int Width>
__global__ void __launch_bounds__(Width)
    merge_kernel(const __grid_constant__ Attention attention, const SequenceRows* rows,
                 const Partial<Width>* partials, int splits, Fragments fragments) {
  start_next_kernel();
  const int row = rows[blockIdx.x].first_row, width = attention.pages.head_width;
  const int column = blockIdx.y * width + threadIdx.x;
  const int count = min(attention.horizons[row] / kSpanTokens + 1, kMaxSplits);
  await_inputs();
  if (static_cast<int>(threadIdx.x) >= width) return;
  partials += (blockIdx.x * gridDim.y + blockIdx.y) * splits;
  const Merged merged =
      count <= 8 ? merge<8>(partials, count, threadIdx.x) : merge<kMaxSplits>(partials, count, threadIdx.x);
  const float value = merged.sum / with_sink(attention, blockIdx.y, merged.peak, merged.total);
  row_of(attention.output, row)[column] = value;
  if (fragments.data == nullptr) return;
  // A mean of 16-bit floats is in their range as it is.
  reinterpret_cast<uint16_t*>(fragment_of(fragments, row, column))[column % 8] = to_pair(value, 0);
  if (column == 0) fragments.scales[row] = 1;
}

}  // namespace

void attend_lone(const Device& device, const Attention& attention, const LoneRows& lone) {
  with_head_width(attention.pages.stored_width, [&]<int Width>() {
    const int heads = attention.queries.width / attention.pages.head_width, key_heads = attention.pages.heads;
    const int head_blocks = key_heads * divide_up(heads / key_heads, kBlockHeads);
    auto* partials = reinterpret_cast<Partial<Width>*>(lone.workspace.data());
    const size_t room = lone.workspace.size_bytes() / sizeof(Partial<Width>) / heads / lone.splits;
    for (size_t first = 0; first < lone.rows.size(); first += room) {
      const int count = std::min(room, lone.rows.size() - first);
      const SequenceRows* rows = lone.rows.data() + first;
      const Grid grid{dim3(count, head_blocks, lone.splits), kWarps * kLanes,
                      kBlockHeads * kWarps * sizeof(Partial<Width>)};
      launch<split_kernel<Width>>(device, grid, attention, rows, partials);
      launch<merge_kernel<Width>>(device, {dim3(count, heads), Width}, attention, rows, partials, lone.splits,
                                  lone.fragments);
    }
  });
}

}  // namespace turing::cuda
