// Draws tokens as sampling/logits.cpp does. A wide kernel adjusts the logits and finds each block's peak;
// then one block of threads for each draw makes the passes, which skip the blocks below their floor.
#include "compute/cuda/kernels/sampling.hpp"

#include "compute/cuda/kernels/common.cuh"

namespace turing::cuda {
namespace {

using race::kBlock;
using race::kSumLanes;
using race::Weigher;

constexpr int kTileBlocks = 8;  // a warp for each
constexpr int kTileTokens = kTileBlocks * kBlock;
constexpr int kDrawThreads = 1024;
// A part is the tokens of a block that one lane sums: every eighth.
constexpr int kPartTokens = kBlock / kSumLanes;

__device__ bool allows(const Draw& draw, int token) {
  if (!draw.allowed) return true;
  const size_t word = token / 64;
  return word < draw.allowed->size() && ((*draw.allowed)[word] >> token % 64 & 1) != 0;
}

// A working block is [4][part][4], so that a part is four loads. A NaN or +inf makes its block's peak +inf.
__global__ void __launch_bounds__(kTileBlocks* kLanes)
    adjust_kernel(const DeviceDraw* draws, int vocabulary) {
  start_next_kernel();
  await_inputs();
  const auto [logits, draw, working] = draws[blockIdx.y];
  const int first = blockIdx.x * kTileTokens, own = warp_index() * kBlock + lane_index();
  const auto in_tile = [&](Token token) { return token >= first && token < first + kTileTokens; };
  __shared__ float tile[kTileTokens];

  bool is_sound = true;
#pragma unroll
  for (int i = 0; i < kBlock; i += kLanes) {
    const int token = first + own + i;
    const float logit = token < vocabulary ? logits[token] : -INFINITY;
    is_sound &= logit < INFINITY;
    tile[own + i] = allows(draw, token) ? logit : -INFINITY;
  }
  __syncthreads();
  // An end token may be listed twice, so one thread sees to them all.
  for (size_t i = 0; threadIdx.x == 0 && (draw.allowed || !draw.may_end) && i < draw.end_tokens.size(); ++i) {
    const Token token = draw.end_tokens[i];
    if (in_tile(token)) tile[token - first] = draw.may_end ? logits[token] : -INFINITY;
  }
  __syncthreads();
  for (size_t i = threadIdx.x; i < draw.adjustments.size(); i += blockDim.x) {
    const Adjustment change = draw.adjustments[i];
    if (in_tile(change.token)) tile[change.token - first] = change.applied_to(tile[change.token - first]);
  }
  __syncthreads();

  const int blocks = block_count(vocabulary), block = blockIdx.x * kTileBlocks + warp_index();
  if (block >= blocks) return;
  const float* from =
      tile + warp_index() * kBlock + lane_index() / kSumLanes * kLanes + lane_index() % kSumLanes;
  const float4 four{from[0], from[kSumLanes], from[2 * kSumLanes], from[3 * kSumLanes]};
  reinterpret_cast<float4*>(working + block * kBlock)[lane_index()] = four;
  is_sound &= four.x < INFINITY && four.y < INFINITY && four.z < INFINITY && four.w < INFINITY;
  const float peak = lanes_max(is_sound ? fmaxf(fmaxf(four.x, four.y), fmaxf(four.z, four.w)) : INFINITY);
  if (lane_index() == 0) working[blocks * kBlock + block] = peak;
}

// Every thread of the block gets the result.
template <class T, class Combine>
__device__ T over_block(T value, const Combine& combine) {
  static_assert(kDrawThreads == kLanes * kLanes);
  __shared__ T warps[kLanes];
  const auto over_warp = [&] {
#pragma unroll
    for (int step = 1; step < kLanes; step *= 2) value = combine(value, __shfl_xor_sync(~0U, value, step));
  };
  over_warp();
  __syncthreads();
  if (lane_index() == 0) warps[warp_index()] = value;
  __syncthreads();
  value = warps[lane_index()];
  over_warp();
  return value;
}

template <class T>
__device__ T block_sum(T value) {
  return over_block(value, [](T a, T b) { return a + b; });
}

template <class T>
__device__ T block_min(T value) {
  return over_block(value, [](T a, T b) { return a < b ? a : b; });
}

// The passes over one working copy. All threads of the block make each together.
class Passes {
 public:
  __device__ Passes(const float* working, int vocabulary)
      : values_(working), blocks_(block_count(vocabulary)), peaks_(working + blocks_ * kBlock) {}

  __device__ float operator[](Token token) const {
    const int i = token % kBlock;
    return values_[token - i + i / kLanes * kLanes + i % kSumLanes * 4 + i / kSumLanes % 4];
  }

  __device__ float max() const {
    float peak = -INFINITY;
    for (int block = threadIdx.x; block < blocks_; block += kDrawThreads) peak = fmaxf(peak, peaks_[block]);
    return -block_min(-peak);
  }

  __device__ Token first_from(float floor) const {
    Token first = INT32_MAX;
    each_logit(
        floor, [&](Token token, float logit) { first = logit >= floor ? min(first, token) : first; }, [] {});
    return block_min(first);
  }

  // The peaks alone narrow it down, so that few blocks are read.
  __device__ float floor_of_top(int count, float least, float max) const {
    least = race::floor_of_top(count, least, max, [&](float floor) {
      int found = 0;
      for (int block = threadIdx.x; block < blocks_; block += kDrawThreads) found += peaks_[block] >= floor;
      return block_sum(found);
    });
    return race::floor_of_top(count, least, max, [&](float floor) {
      int found = 0;
      each_logit(
          floor, [&](Token, float logit) { found += logit >= floor; }, [] {});
      return block_sum(found);
    });
  }

  __device__ double mass(const Weigher& weigh) const {
    double total = 0;
    float sum = 0;
    each_logit(
        weigh.floor, [&](Token, float logit) { sum += weigh.of<uint32_t>(logit); },
        [&] {
          total += sum;
          sum = 0;
        });
    return block_sum(total);
  }

  // The likeliest token sets the time to beat, which spares most others the reading of their logits.
  __device__ Token draw(const Weigher& weigh, uint64_t key, Token likeliest) const {
    const auto luck_of = [&](uint32_t token) {
      return race::luck(static_cast<float>(race::lot(token, key)));
    };
    const auto arrival = [](Token token, float luck, float weight) {
      const auto time = static_cast<float>(-log1p(0x1p-53 * luck - luck) / weight);
      return uint64_t{__float_as_uint(time)} << 32 | token;
    };
    uint64_t best = arrival(likeliest, luck_of(likeliest), 1);
    const auto to_beat = [&] { return __uint_as_float(best >> 32) * race::kMargin; };
    for (int part = threadIdx.x; part < blocks_ * kSumLanes; part += kDrawThreads) {
      const float hope = weigh.of<uint32_t>(peaks_[part / kSumLanes]) * to_beat() * race::kMargin;
      uint32_t hopeful = 0;
#pragma unroll
      for (int i = 0; i < kPartTokens; ++i) hopeful |= luck_of(token_of(part, i)) < hope ? 1U << i : 0;
      for (int i = 0; hopeful >> i != 0; ++i) {
        if ((hopeful >> i & 1) == 0) continue;
        const Token token = token_of(part, i);
        const float luck = luck_of(token), weight = weigh.of<uint32_t>((*this)[token]);
        if (luck < weight * to_beat()) best = std::min(best, arrival(token, luck, weight));
      }
    }
    return static_cast<Token>(block_min(best) & INT32_MAX);
  }

 private:
  __device__ static Token token_of(int part, int index) {
    return part / kSumLanes * kBlock + index * kSumLanes + part % kSumLanes;
  }

  // This thread's parts of the blocks that reach `floor`.
  template <class Visit, class EndPart>
  __device__ void each_logit(float floor, const Visit& visit, const EndPart& end_part) const {
    for (int part = threadIdx.x; part < blocks_ * kSumLanes; part += kDrawThreads) {
      if (peaks_[part / kSumLanes] < floor) continue;
      const auto* fours =
          reinterpret_cast<const float4*>(values_ + part / kSumLanes * kBlock) + part % kSumLanes;
#pragma unroll
      for (int i = 0; i < kPartTokens; i += 4) {
        const float4 four = fours[i / 4 * kSumLanes];
        visit(token_of(part, i), four.x);
        visit(token_of(part, i + 1), four.y);
        visit(token_of(part, i + 2), four.z);
        visit(token_of(part, i + 3), four.w);
      }
      end_part();
    }
  }

  const float* values_;
  int blocks_;
  const float* peaks_;
};

__device__ Token choose(const Passes& logits, Filters filters, uint64_t key) {
  const float max = logits.max(), temperature = filters.temperature;
  if (fabsf(max) == INFINITY) return kNoToken;
  const Token likeliest = logits.first_from(max);
  if (temperature == 0) return likeliest;

  const auto from = [&](float floor) { return Weigher(max, floor, temperature); };
  float floor = from(-INFINITY).floor;
  if (filters.top_k > 0) floor = logits.floor_of_top(filters.top_k, floor, max);
  const double nucleus = filters.top_p < 1 ? filters.top_p * logits.mass(from(floor)) : 0;
  floor = fmaxf(floor, max + temperature * filters.log_min_p);
  while (true) {
    const Token token = logits.draw(from(floor), key, likeliest);
    if (filters.top_p == 1 || logits[token] == max) return token;
    floor = nextafterf(logits[token], INFINITY);
    if (logits.mass(from(floor)) < nucleus) return token;
  }
}

__global__ void __launch_bounds__(kDrawThreads, 1)
    draw_kernel(Token* tokens, const DeviceDraw* draws, int vocabulary) {
  await_inputs();
  const DeviceDraw& own = draws[blockIdx.x];
  const Token token = choose(Passes(own.working, vocabulary), own.draw.filters, own.draw.key);
  if (threadIdx.x == 0) tokens[blockIdx.x] = token;
}

}  // namespace

void choose(const Device& device, Token* tokens, std::span<const DeviceDraw> draws, int vocabulary) {
  const dim3 tiles(divide_up(vocabulary, kTileTokens), draws.size());
  launch<adjust_kernel>(device, {tiles, kTileBlocks * kLanes}, draws.data(), vocabulary);
  launch<draw_kernel>(device, {dim3(draws.size()), kDrawThreads}, tokens, draws.data(), vocabulary);
}

}  // namespace turing::cuda
