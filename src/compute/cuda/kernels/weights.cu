// Kernels that write and read single rows of tiles.
#include <type_traits>

#include "compute/cuda/kernels/tiles.cuh"
#include "formats/panel_rows.hpp"

namespace turing::cuda {
namespace {

constexpr int kThreads = 128;

struct Repacking {
  Tiles tiles;
  const std::byte* from;
  size_t stride;  // of a row or a panel
  bool from_panels;
  int first_row;
  int columns;
  int block_size;
  int* overflow;
};

// A thread for each 32 columns of a row, here and below. Neighbouring threads read neighbouring bytes.
template <class Tile, class Stored>
__global__ void repack_kernel(const Repacking args) {
  await_inputs();
  const bool from_panels = args.from_panels;
  const int row = from_panels ? blockIdx.x * kPanelRows + lane_index() : args.first_row + blockIdx.x;
  const int column =
      (from_panels ? blockIdx.y * kQuarters + warp_index() : blockIdx.y * kThreads + threadIdx.x) * 32;
  if (column >= args.columns && !from_panels) return;
  Tile& tile = tile_row<Tile>(args.tiles, row)[column / kChunkColumns];
  const int lane = row % 8 * 4 + column / 32 % 4, side = row / 8 % 2;
  const std::byte* from = args.from + blockIdx.x * args.stride;

  if constexpr (std::is_same_v<Tile, TileF16>) {
    const Stored* stored = reinterpret_cast<const Stored*>(from) + (from_panels ? lane_index() : 0);
    const int step = from_panels ? kPanelRows : 1;
    const auto at = [&](int i) {
      const float value = column + i < args.columns ? number_at(stored[(column + i) * step], 0) : 0;
      if (fabsf(value) > kMaxHalf) *args.overflow = 1;
      return value;
    };
    for (int quarter = 0; quarter < kQuarters; ++quarter) {
      const auto pair = [&](int i) { return to_pair(at(8 * quarter + i), at(8 * quarter + i + 1)); };
      tile.numbers[side][quarter][lane] = {pair(0), pair(2), pair(4), pair(6)};
    }
  } else {
    const int index = column / args.block_size, first = column % args.block_size;
    Stored unpacked{};
    if (from_panels && column < args.columns) {
      packing::unpack_slice(unpacked, reinterpret_cast<const packing::PanelOf<Stored>*>(from)[index],
                            lane_index(), first / 32);
    }
    const Stored& block = from_panels ? unpacked : reinterpret_cast<const Stored*>(from)[index];
    constexpr float kMaxStep = std::is_same_v<Stored, BlockF8> ? kMaxHalf / 256 : kMaxHalf;
    if (fabsf(block.step(first)) > kMaxStep) *args.overflow = 1;
    tile.pack(lane, side, block, first);
  }
}

template <class Tile>
__global__ void embed_kernel(Rows output, Tiles table, const int32_t* indices, Write write) {
  start_next_kernel();
  await_inputs();
  const int row = indices[blockIdx.x], column = (blockIdx.y * kThreads + threadIdx.x) * 32;
  if (column >= output.width) return;
  const auto share = tile_row<Tile>(table, row)[column / kChunkColumns].load(row % 8 * 4 + column / 32 % 4);
  float* target = row_of(output, blockIdx.x) + column;
#pragma unroll
  for (int quarter = 0; quarter < kQuarters; ++quarter) {
    const uint4 pairs = row / 8 % 2 == 0 ? Tile::decode(share, 0, quarter) : Tile::decode(share, 1, quarter);
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      const float value = first_of(word(pairs, i / 2) >> i % 2 * 16);
      if (column + 8 * quarter + i < output.width) put(target + 8 * quarter + i, value, write);
    }
  }
}

Grid grid_over(int rows, int columns) { return {dim3(rows, divide_up(columns, 32 * kThreads)), kThreads}; }

void launch_repack(const Device& device, Grid grid, const Repacking& args) {
  with_tile(args.tiles.type,
            [&]<class Tile, class Stored>() { launch<repack_kernel<Tile, Stored>>(device, grid, args); });
}

}  // namespace

size_t tile_bytes(ElementType type) {
  size_t bytes = 0;
  with_tile(type, [&]<class Tile, class>() { bytes = sizeof(Tile); });
  return bytes;
}

void repack(const Device& device, cudaStream_t stream, const Tiles& tiles, const std::byte* stored,
            int first_row, int rows, int columns, int* overflow) {
  const size_t row_bytes = stored_bytes(tiles.type, columns);
  launch_repack(device, {grid_over(rows, columns).blocks, kThreads, 0, stream},
                {tiles, stored, row_bytes, false, first_row, columns, info(tiles.type).block_size, overflow});
}

void retile(const Device& device, cudaStream_t stream, const Tiles& tiles, const std::byte* panels,
            int columns, int* overflow) {
  static_assert(kThreads * 32 == kPanelRows * kChunkColumns && kPanelRows == turing::kPanelRows);
  launch_repack(device, {dim3(divide_up(tiles.rows, kPanelRows), tiles.chunks), kThreads, 0, stream},
                {tiles, panels, panel_bytes(tiles.type, columns), true, 0, columns,
                 info(tiles.type).block_size, overflow});
}

void embed(const Device& device, Rows output, const Tiles& table, const int32_t* indices, Write write) {
  with_tile(table.type, [&]<class Tile, class>() {
    launch<embed_kernel<Tile>>(device, grid_over(output.count, output.width), output, table, indices, write);
  });
}

}  // namespace turing::cuda
