// Kernels on a residual of several streams. A thread takes one feature of every stream.
#include "compute/cuda/kernels/common.cuh"
#include "compute/cuda/kernels/latent.hpp"

namespace turing::cuda {
namespace {

constexpr int kThreads = 256;
constexpr int kWrittenFeatures = 4;  // by one thread

__device__ float scaled(const Rows& logits, int index, const StreamMixing& mixing) {
  return row_of(logits, blockIdx.x)[index] * mixing.scales[min(index / mixing.streams, 2)] +
         mixing.bias[index];
}

__global__ void spread_kernel(Rows streams, Rows input) {
  start_next_kernel();
  await_inputs();
  const int column = blockIdx.y * kThreads + threadIdx.x;
  if (column >= input.width) return;
  for (int i = column; i < streams.width; i += input.width)
    row_of(streams, blockIdx.x)[i] = row_of(input, blockIdx.x)[column];
}

// Each warp finds the weights for itself, with a lane for each stream.
__global__ void read_kernel(Rows output, Rows streams, Rows logits, StreamMixing mixing) {
  start_next_kernel();
  await_inputs();
  const int column = blockIdx.y * kThreads + threadIdx.x, own = min(lane_index(), mixing.streams - 1);
  const float weight =
      logits.data != nullptr ? sigmoid(scaled(logits, own, mixing)) + mixing.epsilon : 1.0F / mixing.streams;
  float sum = 0;
#pragma unroll
  for (int stream = 0; stream < kMaxStreams; ++stream) {
    const bool exists = stream < mixing.streams && column < output.width;
    const float value = exists ? row_of(streams, blockIdx.x)[stream * output.width + column] : 0;
    sum += __shfl_sync(~0U, weight, stream) * value;
  }
  if (column < output.width) row_of(output, blockIdx.x)[column] = sum;
}

// Sinkhorn's iteration is one long chain, so a single thread keeps the whole square in its registers. Zeros
// pad it to `Room`.
template <int Room>
__device__ void balance(float (&square)[kMaxStreams][kMaxStreams], const StreamMixing& mixing) {
  float own[Room][Room];
#pragma unroll
  for (int i = 0; i < Room * Room; ++i) own[i / Room][i % Room] = square[i / Room][i % Room];
  const auto divide_lines = [&](const auto& at) {
#pragma unroll
    for (int line = 0; line < Room; ++line) {
      float sum = line < mixing.streams ? mixing.epsilon : 1;
#pragma unroll
      for (int i = 0; i < Room; ++i) sum += at(line, i);
      const float factor = __fdividef(1, sum);
#pragma unroll
      for (int i = 0; i < Room; ++i) at(line, i) *= factor;
    }
  };
#pragma unroll 1
  for (int round = 0; round < mixing.rounds; ++round) {
    if (round > 0) divide_lines([&](int from, int to) -> float& { return own[from][to]; });
    divide_lines([&](int to, int from) -> float& { return own[from][to]; });
  }
#pragma unroll
  for (int i = 0; i < Room * Room; ++i) square[i / Room][i % Room] = own[i / Room][i % Room];
}

// Each block repeats the iteration, so its threads take several features.
template <int Room>
__global__ void __launch_bounds__(kThreads)
    write_kernel(Rows streams, Rows branch, Rows logits, StreamMixing mixing) {
  __shared__ float passed[kMaxStreams][kMaxStreams], shares[kMaxStreams];
  start_next_kernel();
  await_inputs();
  const int count = mixing.streams, first = blockIdx.y * kWrittenFeatures * kThreads + threadIdx.x;
  float* features = row_of(streams, blockIdx.x);
  float before[kWrittenFeatures][Room + 1];  // the last is the branch's
#pragma unroll
  for (int i = 0; i < kWrittenFeatures; ++i) {
    const int column = min(first + i * kThreads, branch.width - 1);
#pragma unroll
    for (int from = 0; from < Room; ++from)
      before[i][from] = from < count ? features[from * branch.width + column] : 0;
    before[i][Room] = row_of(branch, blockIdx.x)[column];
  }

  if (threadIdx.x < kMaxStreams * kMaxStreams) {
    const int from = threadIdx.x / kMaxStreams, to = threadIdx.x % kMaxStreams;
    const bool exists = from < count && to < count;
    const float logit = exists ? scaled(logits, (2 + from) * count + to, mixing) : -INFINITY;
    const float weight = expf(logit - lanes_max<kMaxStreams>(logit)), total = lanes_sum<kMaxStreams>(weight);
    passed[from][to] = exists ? weight / total + mixing.epsilon : 0;
    if (from == 0 && exists) shares[to] = 2 * sigmoid(scaled(logits, count + to, mixing));
  }
  __syncthreads();
  if (threadIdx.x == 0) balance<Room>(passed, mixing);
  __syncthreads();

  for (int to = 0; to < count; ++to) {
#pragma unroll
    for (int i = 0; i < kWrittenFeatures; ++i) {
      float sum = shares[to] * before[i][Room];
#pragma unroll
      for (int from = 0; from < Room; ++from) sum += passed[from][to] * before[i][from];
      if (first + i * kThreads < branch.width) features[to * branch.width + first + i * kThreads] = sum;
    }
  }
}

Grid grid_over(Rows rows) { return {dim3(rows.count, divide_up(rows.width, kThreads)), kThreads}; }

}  // namespace

void spread_streams(const Device& device, Rows streams, Rows input) {
  launch<spread_kernel>(device, grid_over(input), streams, input);
}

void read_streams(const Device& device, Rows output, Rows streams, Rows logits, const StreamMixing& mixing) {
  launch<read_kernel>(device, grid_over(output), output, streams, logits, mixing);
}

void write_streams(const Device& device, Rows streams, Rows branch, Rows logits, const StreamMixing& mixing) {
  const Grid grid{dim3(branch.count, divide_up(branch.width, kWrittenFeatures * kThreads)), kThreads};
  if (mixing.streams <= kMaxStreams / 2)
    return launch<write_kernel<kMaxStreams / 2>>(device, grid, streams, branch, logits, mixing);
  launch<write_kernel<kMaxStreams>>(device, grid, streams, branch, logits, mixing);
}

}  // namespace turing::cuda
