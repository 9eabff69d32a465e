#pragma once

#include "compute/cuda/kernels/tiles.cuh"

namespace turing::cuda {

constexpr int panel_count(const Product& product) {
  if (product.gated) return divide_up(product.factors[0].tiles.rows, kTileRows);
  int panels = 0;
  for (const Factor& factor : product.factors) panels += divide_up(factor.tiles.rows, kPanelRows);
  return panels;
}

// The two rows of tiles that a warp multiplies.
template <class Tile>
struct TileRows {
  struct Shares {
    typename Tile::Share of[2];
  };

  __device__ Shares load(int chunk) const {
    return {{rows[0][chunk].load(lane_index()), rows[1][chunk].load(lane_index())}};
  }

  __device__ void prefetch_chunk(int chunk) const {
    if (lane_index() * 128U >= sizeof(Tile)) return;
    for (const Tile* tiles : rows)
      prefetch(reinterpret_cast<const char*>(tiles + chunk) + lane_index() * 128);
  }

  const Tile* rows[2];
};

// Neighbouring rows of tiles in one matrix of a product, or the same row of gate and up.
template <class Tile>
class Panel : public TileRows<Tile> {
 public:
  __device__ Panel(const Product& product, int index) : product_(product), factor_(product.factors) {
    if (product.gated) {
      first_row_ = index * kTileRows;
    } else {
      first_row_ = index * kPanelRows;
      for (; first_row_ >= factor_->tiles.rows; ++factor_)
        first_row_ -= round_up(factor_->tiles.rows, kPanelRows);
    }
    this->rows[0] = tile_row<Tile>(factor_->tiles, first_row_);
    this->rows[1] =
        product.gated ? tile_row<Tile>(factor_[1].tiles, first_row_) : this->rows[0] + product.input.chunks;
  }

  // Of row `row` of both tiles, here and below.
  __device__ float2 biases(int row) const {
    const auto bias = [](const Factor& factor, int at) {
      return factor.bias != nullptr && at < factor.tiles.rows ? factor.bias[at] : 0;
    };
    row += first_row_;
    return {bias(*factor_, row), product_.gated ? bias(factor_[1], row) : bias(*factor_, row + kTileRows)};
  }

  // `sums[i]` is for token `first_token + 2 * i`, as far as there are tokens.
  template <int Count>
  __device__ void write(int first_token, int row, const float2 (&sums)[Count], float2 biases) const {
    const int rows = factor_->tiles.rows;
    row += first_row_;
    float* target = factor_->output + static_cast<size_t>(first_token) * rows + row;
    const auto each = [&](int offset, Write write, const auto& value) {
      const int room = row + offset < rows ? product_.input.tokens - first_token : 0;
      float values[Count];
#pragma unroll
      for (int i = 0; i < Count; ++i) values[i] = value(sums[i].x + biases.x, sums[i].y + biases.y);
#pragma unroll
      for (int i = 0; i < Count; ++i) {
        if (2 * i < room) put(target + offset + 2 * i * rows, values[i], write);
      }
    };
    if (product_.gated) {
      each(0, Write::kReplace,
           [&](float gate, float up) { return sigmoid_gate(product_.activation, gate) * up; });
    } else {
      each(0, product_.write, [](float first, float) { return first; });
      each(kTileRows, product_.write, [](float, float second) { return second; });
    }
  }

 private:
  const Product& product_;
  const Factor* factor_;
  int first_row_;
};

// One quarter of a chunk, as the `a` of two `mma` for each tile.
struct Decoded {
  uint4 of[2][2];
};

template <class Tile>
__device__ Decoded decode(const typename Panel<Tile>::Shares& shares, int quarter) {
  Decoded decoded;
#pragma unroll
  for (int tile = 0; tile < 2; ++tile) {
    const uint4 upper = Tile::decode(shares.of[tile], 0, quarter),
                lower = Tile::decode(shares.of[tile], 1, quarter);
    decoded.of[tile][0] = {upper.x, lower.x, upper.y, lower.y};
    decoded.of[tile][1] = {upper.z, lower.z, upper.w, lower.w};
  }
  return decoded;
}

// Adds one chunk to sums[tile][group of tokens]. `fragment(group, quarter)` is this lane's.
template <class Tile, int Groups, class Fetch>
__device__ void multiply_chunk(float (&sums)[2][Groups][4], const typename Panel<Tile>::Shares& shares,
                               const Fetch& fragment) {
#pragma unroll
  for (int quarter = 0; quarter < kQuarters; ++quarter) {
    const Decoded weights = decode<Tile>(shares, quarter);
#pragma unroll
    for (int group = 0; group < Groups; ++group) {
      const uint4 input = fragment(group, quarter);
      mma(sums[0][group], weights.of[0][0], input.x, input.y);
      mma(sums[1][group], weights.of[1][0], input.x, input.y);
      mma(sums[0][group], weights.of[0][1], input.z, input.w);
      mma(sums[1][group], weights.of[1][1], input.z, input.w);
    }
  }
}

// Lays a warp's sums for one group out as [token][row], with both tiles side by side. `scales` are
// those of this lane's two tokens.
template <int Groups>
__device__ void put_group(float2* to, const float (&sums)[2][Groups][4], int group, float2 scales) {
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    const int token = lane_index() % 4 * 2 + i % 2, row = lane_index() / 4 + i / 2 * 8;
    const float scale = i % 2 == 0 ? scales.x : scales.y;
    to[token * kTileRows + row] = {sums[0][group][i] * scale, sums[1][group][i] * scale};
  }
}

}  // namespace turing::cuda
