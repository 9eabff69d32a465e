// Kernels on a residual of several streams. A thread takes one feature of every stream.
#include "compute/cuda/kernels/common.cuh"
#include "compute/cuda/kernels/latent.hpp"

namespace turing::cuda {
namespace {

constexpr int kThreads = 256;

__device__ float scaled(const Rows& logits, int index, const StreamMixing& mixing) {
  return row_of(logits, blockIdx.x)[index] * mixing.scales[min(index / mixing.streams, 2)] +
         mixing.bias[index];
}

__device__ float sigmoid(float x) { return 1 / (1 + expf(-x)); }

__global__ void spread_kernel(Rows streams, Rows input) {
  await_inputs();
  const int column = blockIdx.y * kThreads + threadIdx.x;
  if (column >= input.width) return;
  for (int i = column; i < streams.width; i += input.width)
    row_of(streams, blockIdx.x)[i] = row_of(input, blockIdx.x)[column];
}

__global__ void read_kernel(Rows output, Rows streams, Rows logits, StreamMixing mixing) {
  await_inputs();
  const int column = blockIdx.y * kThreads + threadIdx.x;
  if (column >= output.width) return;
  float sum = 0;
  for (int stream = 0; stream < mixing.streams; ++stream) {
    const float weight = logits.data != nullptr ? sigmoid(scaled(logits, stream, mixing)) + mixing.epsilon
                                                : 1.0F / mixing.streams;
    sum += weight * row_of(streams, blockIdx.x)[stream * output.width + column];
  }
  row_of(output, blockIdx.x)[column] = sum;
}

// By one warp, whose first lanes each take a row or a column of the square.
__device__ void find_passed(float* passed, const Rows& logits, const StreamMixing& mixing) {
  const int count = mixing.streams, line = lane_index(), own = line < count ? count : 0;
  const auto logit = [&](int to) { return scaled(logits, (2 + line) * count + to, mixing); };
  float peak = -INFINITY, total = 0;
  for (int to = 0; to < own; ++to) peak = fmaxf(peak, logit(to));
  for (int to = 0; to < own; ++to) total += expf(logit(to) - peak);
  for (int to = 0; to < own; ++to)
    passed[line * count + to] = expf(logit(to) - peak) / total + mixing.epsilon;
  for (int pass = 1; pass < 2 * mixing.rounds; ++pass) {
    const int first = pass % 2 == 0 ? line * count : line, stride = pass % 2 == 0 ? 1 : count;
    __syncwarp();
    float sum = mixing.epsilon;
    for (int i = 0; i < own; ++i) sum += passed[first + i * stride];
    for (int i = 0; i < own; ++i) passed[first + i * stride] /= sum;
  }
}

__global__ void write_kernel(Rows streams, Rows branch, Rows logits, StreamMixing mixing) {
  __shared__ float passed[kMaxStreams * kMaxStreams];
  await_inputs();
  if (warp_index() == 0) find_passed(passed, logits, mixing);
  __syncthreads();
  const int column = blockIdx.y * kThreads + threadIdx.x, count = mixing.streams;
  if (column >= branch.width) return;
  float* feature = row_of(streams, blockIdx.x) + column;
  float before[kMaxStreams];
#pragma unroll
  for (int from = 0; from < kMaxStreams; ++from)
    before[from] = from < count ? feature[from * branch.width] : 0;
  for (int to = 0; to < count; ++to) {
    float sum = 2 * sigmoid(scaled(logits, count + to, mixing)) * row_of(branch, blockIdx.x)[column];
#pragma unroll
    for (int from = 0; from < kMaxStreams; ++from) {
      if (from < count) sum += passed[from * count + to] * before[from];
    }
    feature[to * branch.width] = sum;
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
  launch<write_kernel>(device, grid_over(branch), streams, branch, logits, mixing);
}

}  // namespace turing::cuda
