// Products whose groups of rows each have an input of their own. A warp takes one row of tiles and a few
// tokens, and multiplies in floats.
#include "compute/cuda/kernels/latent.hpp"
#include "compute/cuda/kernels/tiles.cuh"

namespace turing::cuda {
namespace {

constexpr int kTokens = 4;
constexpr int kThreads = kGroupRowMultiple / kTileRows * kLanes;

// Eight columns of two rows, from `first` on. Tokens past the last repeat it.
__device__ void add_products(float (&sums)[kTokens][2], uint4 upper, uint4 lower, const float* features,
                             int stride, int tokens, int first, int columns) {
#pragma unroll 1
  for (int i = 0; i < min(8, columns - first); ++i) {
    const auto weight = [&](const uint4& pairs) { return first_of(word(pairs, i / 2) >> i % 2 * 16); };
#pragma unroll
    for (int token = 0; token < kTokens; ++token) {
      const float feature = features[min(token, tokens - 1) * stride + first + i];
      sums[token][0] += weight(upper) * feature;
      sums[token][1] += weight(lower) * feature;
    }
  }
}

template <class Tile>
__global__ void __launch_bounds__(kThreads, 1)
    block_diagonal_kernel(Rows output, Rows input, Tiles tiles, int columns, int groups) {
  await_inputs();
  const int own_rows = tiles.rows / groups, input_width = input.width / groups, lane = lane_index();
  const int first_row = blockIdx.x * kGroupRowMultiple + warp_index() * kTileRows,
            group = first_row / own_rows;
  const int first_token = blockIdx.y * kTokens, tokens = min(kTokens, input.count - first_token);
  const float* features = row_of(input, first_token) + group * input_width;
  float* target = row_of(output, first_token) + group * (output.width / groups);

  float sums[kTokens][2] = {};
  for (int chunk = 0; chunk < tiles.chunks; ++chunk) {
    const auto share = tile_row<Tile>(tiles, first_row)[chunk].load(lane);
#pragma unroll
    for (int quarter = 0; quarter < kQuarters; ++quarter) {
      add_products(sums, Tile::decode(share, 0, quarter), Tile::decode(share, 1, quarter), features,
                   input.width, tokens, chunk * kChunkColumns + lane % 4 * 32 + 8 * quarter, columns);
    }
  }
#pragma unroll
  for (int token = 0; token < kTokens; ++token) {
#pragma unroll
    for (int side = 0; side < 2; ++side) {
      const float sum = lanes_sum<4>(sums[token][side]);
      if (lane % 4 == 0 && token < tokens)
        target[token * output.width + first_row % own_rows + side * 8 + lane / 4] = sum;
    }
  }
  for (int token = 0; token < tokens && first_row % own_rows == 0; ++token) {
    for (int i = columns + lane; i < input_width; i += kLanes)
      target[token * output.width + own_rows + i - columns] = features[token * input.width + i];
  }
}

}  // namespace

void multiply_block_diagonal(const Device& device, Rows output, Rows input, const Tiles& tiles, int columns,
                             int groups) {
  const Grid grid{dim3(tiles.rows / kGroupRowMultiple, divide_up(input.count, kTokens)), kThreads};
  with_tile(tiles.type, [&]<class Tile, class>() {
    launch<block_diagonal_kernel<Tile>>(device, grid, output, input, tiles, columns, groups);
  });
}

}  // namespace turing::cuda
