// Draws tokens as sampling/logits.cpp does. One kernel adjusts the logits and finds each block's peak, and a
// second makes the two passes that must read most of them. Then one block of threads for each draw makes the
// other passes, which skip the blocks below their floor.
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

// When a token arrives, and then the token: the least wins.
using Arrival = uint64_t;

// Of a share of the tokens.
struct Survey {
  double mass;
  Arrival first;
};

__device__ Survey* surveys_in(float* working, int blocks) {
  return reinterpret_cast<Survey*>(working + blocks * kBlock);
}
__device__ float* peaks_in(float* working, int blocks) {
  return reinterpret_cast<float*>(surveys_in(working, blocks) + blocks);
}
constexpr int survey_count(int vocabulary) {
  return divide_up(block_count(vocabulary) * kSumLanes, kDrawThreads);
}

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
  if (lane_index() == 0) peaks_in(working, blocks)[block] = peak;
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

// Of the numbers that the block's threads have just written, one each. A single warp needs no barriers.
__device__ float floor_among(const float* few, int count, float least, float max) {
  __syncthreads();
  if (warp_index() == 0) {
    float own[kLanes];
#pragma unroll
    for (int i = 0; i < kLanes; ++i) own[i] = few[i * kLanes + lane_index()];
    max = race::floor_of_top(count, least, max, [&](float floor) {
      float found[4] = {};
#pragma unroll
      for (int i = 0; i < kLanes; ++i) found[i % 4] += own[i] >= floor ? 1 : 0;
      return static_cast<int>(lanes_sum(found[0] + found[1] + (found[2] + found[3])));
    });
  }
  return block_min(max);
}

// The passes over one working copy, or over the share of it that falls to this block of threads among those
// of its draw. All threads of the block make each together.
class Passes {
 public:
  __device__ Passes(float* working, int vocabulary)
      : values_(working), blocks_(block_count(vocabulary)), peaks_(peaks_in(working, blocks_)) {}

  __device__ float operator[](Token token) const {
    const int i = token % kBlock;
    return values_[token - i + i / kLanes * kLanes + i % kSumLanes * 4 + i / kSumLanes % 4];
  }

  __device__ float max() const { return -block_min(-own_peak()); }

  __device__ Token first_from(float floor) const {
    Token first = INT32_MAX;
    each_logit(floor, [&](Token token, float logit) { first = logit >= floor ? min(first, token) : first; });
    return block_min(first);
  }

  // The peaks narrow it down, and as a rule leave so few logits that one warp can hold them.
  __device__ float floor_of_top(int count, float least, float max) const {
    __shared__ float few[kDrawThreads];
    __shared__ int filled;
    few[threadIdx.x] = own_peak();
    if (threadIdx.x == 0) filled = 0;
    least = floor_among(few, count, least, max);
    few[threadIdx.x] = -INFINITY;
    __syncthreads();
    each_logit(least, [&](Token, float logit) {
      const int index = logit >= least ? atomicAdd(&filled, 1) : kDrawThreads;
      if (index < kDrawThreads) few[index] = logit;
    });
    __syncthreads();
    if (filled <= kDrawThreads) return floor_among(few, count, least, max);
    return race::floor_of_top(count, least, max, [&](float floor) {
      int found = 0;
      each_logit(floor, [&](Token, float logit) { found += logit >= floor; });
      return block_sum(found);
    });
  }

  __device__ double mass(const Weigher& weigh) const {
    double total = 0;
    each_part(weigh.floor, [&](int part) {
      float sum = 0;
      each_logit_of(part, [&](Token, float logit) { sum += weigh.of<uint32_t>(logit); });
      total += sum;
    });
    return block_sum(total);
  }

  // Bounds on the times come first, and leave a logarithm to take for a token or two.
  __device__ Arrival first_to_arrive(const Weigher& weigh, uint64_t key) const {
    const auto luck_of = [&](uint32_t token) {
      return race::luck(static_cast<float>(race::lot(token, key)));
    };
    float earliest = INFINITY, its_luck = 0;
    each_logit(weigh.floor, [&](Token token, float logit) {
      const float luck = luck_of(token), at_least = __fdividef(luck, weigh.of<uint32_t>(logit));
      if (at_least < earliest) earliest = at_least, its_luck = luck;
    });
    const float to_beat = block_min(earliest / (1 - its_luck)) * race::kMargin;

    Arrival first = UINT64_MAX;
    if (earliest < to_beat) {
      each_part(weigh.floor, [&](int part) {
#pragma unroll 1
        for (int i = 0; i < kPartTokens; ++i) {
          const Token token = token_of(part, i);
          const float luck = luck_of(token), weight = weigh.of<uint32_t>((*this)[token]);
          if (!(luck < weight * to_beat)) continue;
          const auto time = static_cast<float>(-log1p(0x1p-53 * luck - luck) / weight);
          first = std::min(first, Arrival{__float_as_uint(time)} << 32 | token);
        }
      });
    }
    return block_min(first);
  }

 private:
  __device__ float own_peak() const {
    float peak = -INFINITY;
    for (int block = threadIdx.x; block < blocks_; block += kDrawThreads) peak = fmaxf(peak, peaks_[block]);
    return peak;
  }

  __device__ static Token token_of(int part, int index) {
    return part / kSumLanes * kBlock + index * kSumLanes + part % kSumLanes;
  }

  // This thread's parts of the blocks that reach `floor`.
  template <class Visit>
  __device__ void each_part(float floor, const Visit& visit) const {
    for (int part = blockIdx.y * kDrawThreads + threadIdx.x; part < blocks_ * kSumLanes;
         part += gridDim.y * kDrawThreads) {
      if (peaks_[part / kSumLanes] >= floor) visit(part);
    }
  }

  template <class Visit>
  __device__ void each_logit_of(int part, const Visit& visit) const {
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
  }

  template <class Visit>
  __device__ void each_logit(float floor, const Visit& visit) const {
    each_part(floor, [&](int part) { each_logit_of(part, visit); });
  }

  const float* values_;
  int blocks_;
  const float* peaks_;
};

// The mass that top-p takes its share of, and the first draw, from `floor` up.
__device__ Survey survey(const Passes& logits, const Draw& draw, float max, float floor) {
  const auto [temperature, top_k, top_p, log_min_p] = draw.filters;
  return {top_p < 1 ? logits.mass({max, floor, temperature}) : 0,
          logits.first_to_arrive({max, fmaxf(floor, max + temperature * log_min_p), temperature}, draw.key)};
}

// Top-k leaves too few logits to need it.
__global__ void __launch_bounds__(kDrawThreads, 1) survey_kernel(const DeviceDraw* draws, int vocabulary) {
  start_next_kernel();
  await_inputs();
  const DeviceDraw& own = draws[blockIdx.x];
  if (own.draw.filters.temperature == 0 || own.draw.filters.top_k > 0) return;
  const Passes logits(own.working, vocabulary);
  const Survey share = survey(logits, own.draw, logits.max(), -INFINITY);
  if (threadIdx.x == 0) surveys_in(own.working, block_count(vocabulary))[blockIdx.y] = share;
}

__device__ Token choose(const DeviceDraw& own, int vocabulary) {
  const Passes logits(own.working, vocabulary);
  const auto [temperature, top_k, top_p, log_min_p] = own.draw.filters;
  const float max = logits.max();
  if (fabsf(max) == INFINITY) return kNoToken;
  if (temperature == 0) return logits.first_from(max);

  Survey whole{0, UINT64_MAX};
  if (top_k > 0) {
    whole = survey(logits, own.draw, max,
                   logits.floor_of_top(top_k, Weigher(max, -INFINITY, temperature).floor, max));
  } else {
    const Survey* shares = surveys_in(own.working, block_count(vocabulary));
    for (const Survey& share : std::span(shares, survey_count(vocabulary)))
      whole = {whole.mass + share.mass, std::min(whole.first, share.first)};
  }
  for (Arrival first = whole.first;;) {
    const auto token = static_cast<Token>(first & INT32_MAX);
    if (top_p == 1 || logits[token] == max) return token;
    const Weigher above(max, nextafterf(logits[token], INFINITY), temperature);
    if (logits.mass(above) < top_p * whole.mass) return token;
    first = logits.first_to_arrive(above, own.draw.key);
  }
}

__global__ void __launch_bounds__(kDrawThreads, 1)
    draw_kernel(Token* tokens, const DeviceDraw* draws, int vocabulary) {
  await_inputs();
  const Token token = choose(draws[blockIdx.x], vocabulary);
  if (threadIdx.x == 0) tokens[blockIdx.x] = token;
}

}  // namespace

void choose(const Device& device, Token* tokens, std::span<const DeviceDraw> draws, int vocabulary) {
  const dim3 tiles(divide_up(vocabulary, kTileTokens), draws.size());
  launch<adjust_kernel>(device, {tiles, kTileBlocks * kLanes}, draws.data(), vocabulary);
  launch<survey_kernel>(device, {dim3(draws.size(), survey_count(vocabulary)), kDrawThreads}, draws.data(),
                        vocabulary);
  launch<draw_kernel>(device, {dim3(draws.size()), kDrawThreads}, tokens, draws.data(), vocabulary);
}

}  // namespace turing::cuda
