// Kernels that treat each row of activations by itself.
#include <algorithm>

#include "compute/cuda/kernels/common.cuh"

namespace turing::cuda {
namespace {

constexpr int kThreads = 512;

struct Eight {
  float at[8];
};

// Zeros past the end. `Whole` rows are aligned and a multiple of eight wide.
template <bool Whole>
__device__ Eight load_eight(const float* row, int column, int width) {
  if constexpr (Whole) {
    const auto* from = reinterpret_cast<const float4*>(row + column);
    const float4 a = from[0], b = from[1];
    return {{a.x, a.y, a.z, a.w, b.x, b.y, b.z, b.w}};
  } else {
    Eight values;
#pragma unroll
    for (int i = 0; i < 8; ++i) values.at[i] = column + i < width ? row[column + i] : 0;
    return values;
  }
}

// Over the block. Each use in a kernel has its own `Use`, so one barrier is enough.
template <int Use>
__device__ float2 block_sum_and_max(float sum, float peak) {
  __shared__ float2 warps[kThreads / kLanes];
  const float2 own{lanes_sum(sum), lanes_max(peak)};
  if (lane_index() == 0) warps[warp_index()] = own;
  __syncthreads();
  const float2 other = lane_index() < warp_count() ? warps[lane_index()] : float2{0, 0};
  return {lanes_sum(other.x), lanes_max(other.y)};
}

__device__ void write_fragment(const Fragments& fragments, int token, int column, uint4 pairs) {
  if (has_warpgroups() && fragments.tokens > kNarrowTokens && !fragments.is_for_groups) {
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      uint4* blocks = warpgroup_fragment_of(fragments, token, column / kChunkColumns, column / 2 % 16 + i);
      reinterpret_cast<Pair*>(blocks)[column / 32 % 4] = word(pairs, i);
    }
  } else {
    *fragment_of(fragments, token, column) = pairs;
  }
}

// A block for each row. Writes `fragments` when they have data, and otherwise `output`.
template <bool Whole, bool Normed>
__global__ void __launch_bounds__(kThreads)
    row_kernel(Rows output, Fragments fragments, Rows input, Norm norm) {
  start_next_kernel();
  const int width = input.width, first = 8 * threadIdx.x, stride = 8 * blockDim.x;
  if constexpr (Normed) {
    for (int column = first; column < width; column += stride) prefetch(norm.weight + column);
  }
  await_inputs();
  const float* x = row_of(input, blockIdx.x);

  float mean = 0;
  if (Normed && norm.centred) {
    for (int column = threadIdx.x; column < width; column += blockDim.x) mean += x[column];
    mean = block_sum_and_max<0>(mean, 0).x / width;
  }

  float squares = 0, peak = 0;
  constexpr int kRound = Normed ? 1 : 4;  // rows that are not normed are the long ones
  for (int start = first; start < width; start += kRound * stride) {
#pragma unroll
    for (int k = 0; k < kRound; ++k) {
      // A repeat does not change a peak, and without a branch the loads travel together.
      const int column = start + k * stride < width ? start + k * stride : start;
      const Eight values = load_eight<Whole>(x, column, width);
      const Eight weights = Normed ? load_eight<Whole>(norm.weight, column, width) : Eight{};
#pragma unroll
      for (int i = 0; i < 8; ++i) {
        const float value = Whole || column + i < width ? values.at[i] - mean : 0;
        squares += value * value;
        peak = fmaxf(peak, fabsf(Normed ? value * weights.at[i] : value));
      }
    }
  }
  const float2 totals = block_sum_and_max<1>(Normed ? squares : 0, peak);
  const float gain = Normed ? 1 / sqrtf(totals.x / width + norm.epsilon) : 1;
  peak = totals.y * gain;

  if (Normed && norm.bias != nullptr) {
    float bias = 0;
    for (int column = threadIdx.x; column < width; column += blockDim.x)
      bias = fmaxf(bias, fabsf(norm.bias[column]));
    peak += block_sum_and_max<2>(0, bias).y;
  }
  const HalfScale scale = half_scale_for(peak);
  const bool packs = fragments.data != nullptr;
  if (packs && threadIdx.x == 0) fragments.scales[blockIdx.x] = scale.factor;

  for (int column = first; column < round_up(width, kChunkColumns); column += stride) {
    Eight values = column < width ? load_eight<Whole>(x, column, width) : Eight{};
    if (Normed && column < width) {
      const Eight weights = load_eight<Whole>(norm.weight, column, width);
      const Eight biases = norm.bias != nullptr ? load_eight<Whole>(norm.bias, column, width) : Eight{};
#pragma unroll
      for (int i = 0; i < 8; ++i) values.at[i] = (values.at[i] - mean) * gain * weights.at[i] + biases.at[i];
    }
    if (packs) {
      const auto pair = [&](int i) {
        return to_pair(values.at[i] * scale.inverse, values.at[i + 1] * scale.inverse);
      };
      write_fragment(fragments, blockIdx.x, column, {pair(0), pair(2), pair(4), pair(6)});
    } else {
#pragma unroll
      for (int i = 0; i < 8; ++i) {
        if (column + i < width) row_of(output, blockIdx.x)[column + i] = values.at[i];
      }
    }
  }
}

template <bool Normed>
void launch_rows(const Device& device, Rows output, const Fragments& fragments, Rows input,
                 const Norm& norm) {
  const auto aligned = [](const float* data) {
    return reinterpret_cast<uintptr_t>(data) % sizeof(float4) == 0;
  };
  const Grid grid{dim3(input.count), std::min(divide_up(input.width, 8 * kLanes) * kLanes, kThreads)};
  if (input.width % 8 == 0 && aligned(input.data) && aligned(norm.weight) && aligned(norm.bias)) {
    launch<row_kernel<true, Normed>>(device, grid, output, fragments, input, norm);
  } else {
    launch<row_kernel<false, Normed>>(device, grid, output, fragments, input, norm);
  }
}

// A thread for each number, here and below.
__global__ void gather_kernel(Rows output, Rows input, const int32_t* indices) {
  start_next_kernel();
  await_inputs();
  const int column = blockIdx.y * kThreads + threadIdx.x;
  if (column < output.width) row_of(output, blockIdx.x)[column] = row_of(input, indices[blockIdx.x])[column];
}

__global__ void average_kernel(Rows output, Rows input, const SequenceRows* sequences) {
  start_next_kernel();
  await_inputs();
  const int column = blockIdx.y * kThreads + threadIdx.x;
  if (column >= output.width) return;
  const SequenceRows sequence = sequences[blockIdx.x];
  float sum = 0;
  for (int row = 0; row < sequence.row_count; ++row) sum += row_of(input, sequence.first_row + row)[column];
  row_of(output, blockIdx.x)[column] = sum / sequence.row_count;
}

__global__ void activate_kernel(Rows rows, Activation activation, const float* factors) {
  start_next_kernel();
  await_inputs();
  const int column = blockIdx.y * kThreads + threadIdx.x;
  if (column >= rows.width) return;
  float* value = row_of(rows, blockIdx.x) + column;
  *value = activated(activation, *value) * (factors != nullptr ? factors[value - rows.data] : 1);
}

__global__ void scale_kernel(Rows output, Rows input, Scaling scaling, Write write) {
  start_next_kernel();
  await_inputs();
  const int column = blockIdx.y * kThreads + threadIdx.x;
  if (column >= output.width) return;
  const float value = row_of(input, blockIdx.x)[column] * scaling.factor;
  put(row_of(output, blockIdx.x) + column, soft_cap(value, scaling.cap), write);
}

Grid grid_over(Rows rows) { return {dim3(rows.count, divide_up(rows.width, kThreads)), kThreads}; }

}  // namespace

void make_fragments(const Device& device, const Fragments& output, Rows input, const Norm& norm) {
  (norm.weight != nullptr ? launch_rows<true> : launch_rows<false>)(device, {}, output, input, norm);
}

void normalize(const Device& device, Rows output, Rows input, const Norm& norm) {
  launch_rows<true>(device, output, {}, input, norm);
}

void gather(const Device& device, Rows output, Rows input, const int32_t* indices) {
  launch<gather_kernel>(device, grid_over(output), output, input, indices);
}

void average(const Device& device, Rows output, Rows input, const SequenceRows* sequences) {
  launch<average_kernel>(device, grid_over(output), output, input, sequences);
}

void activate(const Device& device, Rows rows, Activation activation, const float* factors) {
  launch<activate_kernel>(device, grid_over(rows), rows, activation, factors);
}

void scale(const Device& device, Rows output, Rows input, Scaling scaling, Write write) {
  launch<scale_kernel>(device, grid_over(output), output, input, scaling, write);
}

}  // namespace turing::cuda
