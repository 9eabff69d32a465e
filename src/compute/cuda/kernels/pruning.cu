// Products over the columns of formats/columns.hpp. A block has one tile of one row's outputs, and its warps
// share out the slices.
#include <type_traits>

#include "compute/cuda/kernels/common.cuh"
#include "compute/cuda/kernels/pruning.hpp"

namespace turing::cuda {
namespace {

constexpr int kWarps = 16;
constexpr int kInFlight = 16;  // columns that are asked for before the first is needed
constexpr int kLaneOutputs = kColumnTile / kLanes;

struct ColumnFactor {
  ColumnLayout layout;
  const std::byte* data;
  const float* bias;
};

// Row i of a launch is row `list[i]` of its array, or row i without a list.
struct ListedRows {
  Rows rows;
  const int32_t* list;

  __device__ float* own() const { return row_of(rows, list != nullptr ? list[blockIdx.y] : blockIdx.y); }
};

// Which of the tile's outputs a lane's nth code is for.
template <int Bits>
__device__ int output_of(int n) {
  const int lane = lane_index();
  return Bits == 8 ? kLaneOutputs * lane + n
                   : lane / 4 % 2 * 64 + n % 2 * 32 + n / 2 * 16 + lane / 8 * 4 + lane % 4;
}

// Writes the warp's part of each of the tile's outputs.
template <int Bits>
__device__ void sum_slices(float* parts, const ColumnFactor& factor, const float* input,
                           const float* cutoffs) {
  using Codes = std::conditional_t<Bits == 8, uint32_t, uint16_t>;
  const ColumnLayout& layout = factor.layout;
  float totals[kLaneOutputs] = {};
  for (int slice = warp_index(); slice < layout.slices; slice += kWarps) {
    const int at = slice * kSliceInputs + lane_index();
    const float own = fabsf(input[at]) < cutoffs[at] ? 0 : input[at];
    const std::byte* start = factor.data + layout.scales_at(slice);
    const std::byte* column =
        factor.data + layout.codes_at(slice) + (blockIdx.x * kLanes + lane_index()) * sizeof(Codes);
    float sums[kLaneOutputs] = {}, input_sum = 0;
#pragma unroll 1
    for (int first = 0; first < kSliceInputs; first += kInFlight) {
      float x[kInFlight];
      Codes codes[kInFlight];
#pragma unroll
      for (int i = 0; i < kInFlight; ++i, column += layout.column_bytes) {
        x[i] = __shfl_sync(~0U, own, first + i);
        codes[i] = x[i] != 0 ? *reinterpret_cast<const Codes*>(column) : 0;
      }
#pragma unroll
      for (int i = 0; i < kInFlight; ++i) {
        if (x[i] == 0) continue;
        input_sum += x[i];
#pragma unroll
        for (int n = 0; n < kLaneOutputs; ++n)
          sums[n] += x[i] * (Bits == 8 ? static_cast<int8_t>(codes[i] >> 8 * n)
                                       : static_cast<int>(codes[i] >> 4 * n & 15) - 8);
      }
    }
    const auto* halves = reinterpret_cast<const uint16_t*>(start) + blockIdx.x * kColumnTile;
#pragma unroll
    for (int n = 0; n < kLaneOutputs; ++n) {
      const float scale = first_of(halves[output_of<Bits>(n)]);
      totals[n] += scale * sums[n];
      if (layout.type == ElementType::kQ4_1)
        totals[n] += (8 * scale + first_of(halves[layout.outputs + output_of<Bits>(n)])) * input_sum;
    }
  }
#pragma unroll
  for (int n = 0; n < kLaneOutputs; ++n) parts[output_of<Bits>(n)] = totals[n];
}

struct ColumnProduct {
  ListedRows output;
  ListedRows input;
  const float* cutoffs;
  ColumnFactor factors[2];  // when gated, the gate and then up
  Activation activation;
};

template <int Factors>
__global__ void __launch_bounds__(kWarps* kLanes, 1) column_kernel(ColumnProduct product) {
  __shared__ float parts[Factors][kWarps][kColumnTile];
  start_next_kernel();
  await_inputs();
#pragma unroll
  for (int f = 0; f < Factors; ++f) {
    if (product.factors[f].layout.type == ElementType::kQ8_0) {
      sum_slices<8>(parts[f][warp_index()], product.factors[f], product.input.own(), product.cutoffs);
    } else {
      sum_slices<4>(parts[f][warp_index()], product.factors[f], product.input.own(), product.cutoffs);
    }
  }
  __syncthreads();
  const int output = blockIdx.x * kColumnTile + threadIdx.x;
  if (threadIdx.x >= kColumnTile || output >= product.output.rows.width) return;
  float sums[Factors];
#pragma unroll
  for (int f = 0; f < Factors; ++f) {
    sums[f] = product.factors[f].bias != nullptr ? product.factors[f].bias[output] : 0;
    for (int warp = 0; warp < kWarps; ++warp) sums[f] += parts[f][warp][threadIdx.x];
  }
  product.output.own()[output] =
      Factors == 1 ? sums[0] : activated(product.activation, sums[0]) * sums[Factors - 1];
}

ColumnFactor factor_of(const GpuColumns& columns, const float* bias) {
  return {columns.layout, columns.memory.as<std::byte>().data(), bias};
}

template <int Factors>
void run(const Device& device, int rows, const ColumnProduct& product) {
  launch<column_kernel<Factors>>(
      device, {dim3(product.factors[0].layout.outputs / kColumnTile, rows), kWarps * kLanes}, product);
}

}  // namespace

void feed_forward_pruned(const Device& device, const PrunedArgs& args) {
  if (args.rows.empty()) return;
  const auto rows = static_cast<int>(args.rows.size());
  const auto& weights = static_cast<const GpuPrunedWeights&>(args.weights);
  const ListedRows hidden{args.hidden, nullptr};
  normalize(device, args.input.scratch, args.input.rows, args.input.norm);
  run<2>(device, rows,
         {hidden,
          {args.input.scratch, args.rows.data()},
          args.input_cutoffs,
          {factor_of(weights.gate, args.gate_bias), factor_of(weights.up, args.up_bias)},
          args.activation});
  run<1>(device, rows,
         {{args.output, args.rows.data()},
          hidden,
          args.hidden_cutoffs,
          {factor_of(weights.down, args.down_bias)},
          args.activation});
}

}  // namespace turing::cuda
