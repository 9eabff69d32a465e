// Kernels that do nothing but read, and nothing but multiply.
#include "compute/cuda/kernels/common.cuh"

namespace turing::cuda {
namespace {

constexpr int kThreads = 512;
constexpr int kLoads = 8;
constexpr int kChains = 8;
constexpr int kRounds = 4096;

__global__ void read_kernel(uint4* memory) {
  await_inputs();
  memory += static_cast<size_t>(blockIdx.x) * kThreads * kLoads + threadIdx.x;
  uint32_t bits = 0;
#pragma unroll
  for (int i = 0; i < kLoads; ++i) {
    const uint4 words = load_once(memory + i * kThreads);
    bits |= words.x | words.y | words.z | words.w;
  }
  if (bits != 0) memory->x = bits;  // never, but the compiler must keep the loads
}

__global__ void multiply_kernel(float* sink) {
  await_inputs();
  float sums[kChains][4] = {};
  const Pair pair = to_pair(0.37F * threadIdx.x, -0.11F * blockIdx.x);
  for (int round = 0; round < kRounds; ++round) {
#pragma unroll
    for (int chain = 0; chain < kChains; ++chain)
      mma(sums[chain], {pair, pair, pair, pair}, pair + chain, pair);
  }
  float total = 0;
#pragma unroll
  for (const auto& chain : sums) total += chain[0];
  if (total == 1) *sink = total;
}

}  // namespace

void read_all(const Device& device, std::span<uint4> memory) {
  launch<read_kernel>(device, {dim3(memory.size() / (kThreads * kLoads)), kThreads}, memory.data());
}

double multiply_in_registers(const Device& device, float* sink) {
  launch<multiply_kernel>(device, {dim3(device.multiprocessors), kThreads}, sink);
  return 2.0 * 16 * 16 * 8 * kChains * kRounds * (kThreads / kLanes) * device.multiprocessors;
}

}  // namespace turing::cuda
