// Attention for rows that are decoded. A block takes one split of one row, for up to eight query heads
// that share a key head, and each of its warps a page of every span. A second kernel merges the splits.
#include <algorithm>

#include "compute/cuda/kernels/splits.cuh"

namespace turing::cuda {
namespace {

// `partials` are [row][query head][split].
template <int Width>
__global__ void __launch_bounds__(kSplitWarps* kLanes, 1)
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

  constexpr int kStride = kMaxSplits * kSplitWarps;
  const int first_page = first_visible(attention, row.first_row) / kPageTokens,
            last_page = position / kPageTokens;
  int index = split * kSplitWarps + warp_index();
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

  merge_warps(partials + (blockIdx.x * heads + first_head) * gridDim.z + split, tile, head_count);
}

// A block for each head of each row, and a thread for each feature.
template <int Width>
__global__ void __launch_bounds__(Width)
    merge_kernel(const __grid_constant__ Attention attention, const SequenceRows* rows,
                 const Partial<Width>* partials, int splits, Fragments fragments) {
  start_next_kernel();
  const int row = rows[blockIdx.x].first_row;
  const int count = min(attention.horizons[row] / kSpanTokens + 1, kMaxSplits);
  await_inputs();
  merge_splits(attention, row, partials + (blockIdx.x * gridDim.y + blockIdx.y) * splits, count, fragments);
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
      const Grid grid{dim3(count, head_blocks, lone.splits), kSplitWarps * kLanes,
                      kBlockHeads * kSplitWarps * sizeof(Partial<Width>)};
      launch<split_kernel<Width>>(device, grid, attention, rows, partials);
      launch<merge_kernel<Width>>(device, {dim3(count, heads), Width}, attention, rows, partials, lone.splits,
                                  lone.fragments);
    }
  });
}

}  // namespace turing::cuda
