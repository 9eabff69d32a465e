// Kernels that write and read single rows of tiles.
#include <type_traits>

#include "compute/cuda/kernels/tiles.cuh"

namespace turing::cuda {
namespace {

constexpr int kThreads = 128;

// A thread for each 32 columns of a row, here and below.
template <class Tile, class Stored>
__global__ void repack_kernel(Tiles tiles, const Stored* stored, int first_row, int columns, int block_size,
                              int* overflow) {
  await_inputs();
  const int row = first_row + blockIdx.x, column = (blockIdx.y * kThreads + threadIdx.x) * 32;
  if (column >= columns) return;
  Tile& tile = tile_row<Tile>(tiles, row)[column / kChunkColumns];
  const int lane = row % 8 * 4 + column / 32 % 4, side = row / 8 % 2;
  stored += static_cast<size_t>(blockIdx.x) * (columns / block_size) + column / block_size;

  if constexpr (std::is_same_v<Tile, TileF16>) {
    const auto at = [&](int i) {
      const float value = column + i < columns ? number_at(stored[i], 0) : 0;
      if (fabsf(value) > kMaxHalf) *overflow = 1;
      return value;
    };
    for (int quarter = 0; quarter < kQuarters; ++quarter) {
      const auto pair = [&](int i) { return to_pair(at(8 * quarter + i), at(8 * quarter + i + 1)); };
      tile.numbers[side][quarter][lane] = {pair(0), pair(2), pair(4), pair(6)};
    }
  } else {
    constexpr float kMaxStep = std::is_same_v<Stored, BlockF8> ? kMaxHalf / 256 : kMaxHalf;
    if (fabsf(stored->step(column % block_size)) > kMaxStep) *overflow = 1;
    tile.pack(lane, side, *stored, column % block_size);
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

}  // namespace

size_t tile_bytes(ElementType type) {
  size_t bytes = 0;
  with_tile(type, [&]<class Tile, class>() { bytes = sizeof(Tile); });
  return bytes;
}

void repack(const Device& device, const Tiles& tiles, const std::byte* stored, int first_row, int rows,
            int columns, int* overflow) {
  with_tile(tiles.type, [&]<class Tile, class Stored>() {
    launch<repack_kernel<Tile, Stored>>(device, grid_over(rows, columns), tiles,
                                        reinterpret_cast<const Stored*>(stored), first_row, columns,
                                        info(tiles.type).block_size, overflow);
  });
}

void embed(const Device& device, Rows output, const Tiles& table, const int32_t* indices, Write write) {
  with_tile(table.type, [&]<class Tile, class>() {
    launch<embed_kernel<Tile>>(device, grid_over(output.count, output.width), output, table, indices, write);
  });
}

}  // namespace turing::cuda
