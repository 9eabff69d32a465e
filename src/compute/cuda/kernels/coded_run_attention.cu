// Attention to coded pages for prompts. Warps take rows as in run_attention.cu. Each first reads its rows'
// exact ends by itself. Then the block unpacks each page's codes to bytes, once for all of its warps.
#include "compute/cuda/kernels/coded_tile.cuh"

namespace turing::cuda {
namespace {

constexpr int kWarpRows = 16;
constexpr int kWarps = kRunRows / kWarpRows;
// The features of the output that a block makes. The sums of a wider head would not fit the registers, so
// each half has blocks of its own, which compute the scores anew.
template <int Width>
constexpr int kFeatures = Width < 128 ? Width : 128;

// A warp's sixteen rows of one query head. Those past the run's end repeat its last.
struct WarpRows {
  __device__ int at(int index) const { return min(first + index, last); }
  __device__ int own(int side) const { return at(lane_index() / 4 + 8 * side); }

  int first;
  int last;
  int head;
};

// Calls `visit(output, sum, side)` for this lane's numbers.
template <class Tile, class Visit>
__device__ void for_each_output(const Attention& attention, const WarpRows& rows, Tile& tile,
                                int first_feature, const Visit& visit) {
  const int width = attention.pages.head_width;
#pragma unroll
  for (int side = 0; side < 2; ++side) {
    if (rows.first + lane_index() / 4 + 8 * side > rows.last) continue;
    float* output = row_of(attention.output, rows.own(side)) + rows.head * width;
#pragma unroll
    for (int i = 0; i < static_cast<int>(sizeof tile.sums / sizeof(float)) / 2; ++i) {
      const int feature = first_feature + Tile::feature(i);
      if (feature < width) visit(output[feature], tile.sum(side, i), side);
    }
  }
}

struct Totals {
  float peaks[2];
  float totals[2];
};

// Leaves the sums in the output, since codes want them in other lanes.
template <int Width>
__device__ Totals attend_to_ends(const Attention& attention, const WarpRows& rows, const int32_t* table,
                                 int key_head, int first_feature) {
  // The ends are a few pages, so those of a wide head may as well be read twice as crowd the registers.
  constexpr int kPassFeatures = Width > kFeatures<Width> ? kFeatures<Width> / 2 : Width;
  QueryTile<Width, 2, kPassFeatures> tile;
  int latest[2];
#pragma unroll
  for (int side = 0; side < 2; ++side) {
    tile.set_query(side, attention, rows.own(side), rows.head);
    latest[side] = first_latest(attention.positions[rows.own(side)]);
  }
  const int second_page = first_latest(attention.positions[rows.at(0)]) / kPageTokens;
  const int last_page = attention.horizons[rows.at(kWarpRows - 1)] / kPageTokens;
#pragma unroll 1
  for (int first = first_feature; first < first_feature + kFeatures<Width>; first += kPassFeatures) {
    tile.restart();
#pragma unroll 1
    for (int page = 0; page <= last_page; page = max(page + 1, second_page)) {
#pragma unroll
      for (int side = 0; side < 2; ++side) tile.firsts[side] = page == 0 ? 0 : latest[side];
      tile.visit(attention, reinterpret_cast<const uint4*>(page_of(attention.pages, table[page], key_head)),
                 page * kPageTokens, first);
    }
    for_each_output(attention, rows, tile, first, [](float& output, float sum, int) { output = sum; });
  }
  __syncwarp();
  return {{tile.peaks[0], tile.peaks[1]}, {tile.totals[0], tile.totals[1]}};
}

// Shared memory has the unpacked codes of the keys and of the values, as [band][lane], and then a head's
// packed page.
constexpr int unpacked_words(int features) { return features / kBandWidth * kLanes; }

__device__ void unpack_part(uint4* to, const uint4* packed, const CodedPart& part, int first_feature,
                            int features) {
#pragma unroll 1
  for (int i = warp_index(); i < features / kBandWidth; i += kWarps) {
    const int band = first_feature / kBandWidth + i, bits = part.bits_of(band);
    if (bits > 0)
      to[i * kLanes + lane_index()] = unpack(packed + (1 + part.lines_before(band)) * kLineWords, bits);
  }
}

// Blocks are [query heads of a key head, key heads * halves, runs].
template <int Width>
__global__ void __launch_bounds__(kWarps* kLanes, 1)
    coded_run_kernel(const __grid_constant__ CompactAttention attention, const SequenceRows* runs) {
  start_next_kernel();
  const Attention& exact = attention.exact;
  // Later rows see more, so they start first.
  const SequenceRows run = runs[gridDim.z - 1 - blockIdx.z];
  constexpr int kHalves = Width / kFeatures<Width>;
  const int group = gridDim.x, key_head = blockIdx.y / kHalves;
  const int first_feature = blockIdx.y % kHalves * kFeatures<Width>;
  const auto rows_of = [&](int warp) -> WarpRows {
    const int task = blockIdx.x * kWarps + warp;
    return {run.first_row + task / group * kWarpRows, run.first_row + run.row_count - 1,
            key_head * group + task % group};
  };
  if (rows_of(0).first > rows_of(0).last) return;
  const WarpRows rows = rows_of(warp_index());
  const int last_page =
      (first_latest(exact.positions[rows_of(kWarps - 1).at(kWarpRows - 1)]) - 1) / kPageTokens;
  await_inputs();
  const Totals ends =
      attend_to_ends<Width>(exact, rows, exact.page_tables + run.first_page, key_head, first_feature);

  const CodedPart keys = attention.compact.parts[2 * key_head],
                  values = attention.compact.parts[2 * key_head + 1];
  const CodedPart summed{values.bits >> 4 * (first_feature / kBandWidth)};
  uint4* key_codes = dynamic_shared<uint4>();
  uint4* value_codes = key_codes + unpacked_words(Width);
  uint4* packed_keys = value_codes + unpacked_words(kFeatures<Width>);
  const uint4* packed_values = packed_keys + (1 + keys.lines) * kLineWords;
  const auto fetch = [&](int page) {
    if (page > last_page) return;
    const auto* from = reinterpret_cast<const uint4*>(
        attention.compact.page(attention.page_tables[run.first_page + page]) + keys.offset);
#pragma unroll 1
    for (int i = threadIdx.x; i < (2 + keys.lines + values.lines) * kLineWords; i += kWarps * kLanes)
      start_copy(packed_keys + i, from + i);
    end_copy_batch();
  };
  fetch(1);

  CodedTile<Width, 2, kFeatures<Width>> tile;
#pragma unroll
  for (int side = 0; side < 2; ++side) {
    tile.set_query(side, exact, keys, rows.own(side), rows.head);
    tile.peaks[side] = ends.peaks[side];
    tile.totals[side] = ends.totals[side];
  }
  for_each_output(exact, rows, tile, first_feature, [](float output, float& sum, int) { sum = output; });

  const auto among = [](const uint4* bands) {
    return [bands](int band, int) { return bands[band * kLanes + lane_index()]; };
  };
  for (int page = 1; page <= last_page; ++page) {
    await_copies<0>();
    __syncthreads();
    const uint4 key_scales = load_scales(packed_keys), value_scales = load_scales(packed_values);
    unpack_part(key_codes, packed_keys, keys, 0, Width);
    unpack_part(value_codes, packed_values, values, first_feature, kFeatures<Width>);
    __syncthreads();
    fetch(page + 1);
    tile.weigh(keys, among(key_codes), key_scales, value_scales, page * kPageTokens, exact.cap);
    tile.add_values(summed, among(value_codes));
  }
  tile.remove_middles(summed);

  float gains[2];
#pragma unroll
  for (int side = 0; side < 2; ++side)
    gains[side] = 1 / with_sink(exact, rows.head, tile.peaks[side], lanes_sum<4>(tile.totals[side]));
  for_each_output(exact, rows, tile, first_feature,
                  [&](float& output, float sum, int side) { output = sum * gains[side]; });
}

}  // namespace

void attend_coded_runs(const Device& device, const CompactAttention& attention,
                       std::span<const SequenceRows> runs) {
  const Pages& pages = attention.exact.pages;
  const int group = attention.exact.queries.width / pages.head_width / pages.heads;
  with_head_width(pages.stored_width, [&]<int Width>() {
    const int words =
        unpacked_words(Width + kFeatures<Width>) + (2 + attention.compact.most_lines) * kLineWords;
    const Grid grid{dim3(group, pages.heads * Width / kFeatures<Width>, runs.size()), kWarps * kLanes,
                    words * int{sizeof(uint4)}};
    launch<coded_run_kernel<Width>>(device, grid, attention, runs.data());
  });
}

}  // namespace turing::cuda
