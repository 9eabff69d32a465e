// Goes through each sequence a token at a time, with its state in registers.
#include <algorithm>

#include "compute/cuda/kernels/common.cuh"
#include "compute/cuda/kernels/recurrence.hpp"

namespace turing::cuda {
namespace {

constexpr int kThreads = 128;
constexpr int kWarps = kThreads / kLanes;
constexpr int kConvolvingWarps = 16;
constexpr int kWarpTokens = 8;   // that a warp convolves together
constexpr int kLaneFloats = 16;  // of a column of the state

// The block's sequence is blockIdx.x.
struct Sequences {
  const SequenceRows* rows;
  const int32_t* positions;
  const int32_t* states;

  __device__ float* slot(StateSlots slots) const { return slots.data + states[blockIdx.x] * slots.stride; }
};

Sequences sequences_of(const Batch& batch) {
  return {batch.sequences.data(), batch.positions.data(), batch.states.data()};
}

// A lane has one channel, and the warps share out each run of tokens. The results take the inputs' place, so
// those pass through shared memory, after the ones before the run. The history is [taps - 1, channels], the
// earliest first.
__global__ void __launch_bounds__(kConvolvingWarps* kLanes)
    convolve_kernel(const __grid_constant__ ConvolveArgs args, Sequences sequences, int channels) {
  start_next_kernel();
  const int channel = min(static_cast<int>(blockIdx.y) * kLanes + lane_index(), channels - 1),
            kept = args.taps - 1;
  const bool writes = static_cast<int>(blockIdx.y) * kLanes + lane_index() < channels;
  const SequenceRows sequence = sequences.rows[blockIdx.x];
  const bool starts = sequences.positions[sequence.first_row] == 0;
  Rows part = args.parts[0];
  int column = channel;
#pragma unroll
  for (int next = 1; next < ConvolveArgs::kParts; ++next) {
    if (column < part.width) break;
    column -= part.width;
    part = args.parts[next];
  }
  float weights[kMaxTaps];
#pragma unroll
  for (int tap = 0; tap < kMaxTaps; ++tap)
    weights[tap] = tap <= kept ? args.weights[tap * channels + channel] : 0;
  float* history = sequences.slot(args.history) + channel;
  const bool keeps = warp_index() == 0;
  for (int i = 0; i < kept && keeps; ++i) prefetch(history + i * channels);
  await_inputs();

  float* window = dynamic_shared<float>() + lane_index();  // [kept + tokens][lane]
  float earlier[kMaxTaps - 1];
#pragma unroll
  for (int i = 0; i < kMaxTaps - 1; ++i)
    earlier[i] = keeps && i < kept && !starts ? history[i * channels] : 0;
  const int run = warp_count() * kWarpTokens, own = warp_index() * kWarpTokens;
  for (int done = 0; done < sequence.row_count; done += run) {
    const int count = min(run, sequence.row_count - done);
    float* values = row_of(part, sequence.first_row + done + own) + column;
    float inputs[kWarpTokens];
#pragma unroll
    for (int t = 0; t < kWarpTokens; ++t) inputs[t] = own + t < count ? values[t * part.width] : 0;
    __syncthreads();
#pragma unroll
    for (int t = 0; t < kWarpTokens; ++t) window[(kept + own + t) * kLanes] = inputs[t];
#pragma unroll
    for (int i = 0; i < kMaxTaps - 1; ++i) {
      if (keeps && i < kept) window[i * kLanes] = earlier[i];
    }
    __syncthreads();
#pragma unroll
    for (int i = 0; i < kMaxTaps - 1; ++i) earlier[i] = keeps && i < kept ? window[(count + i) * kLanes] : 0;
#pragma unroll 4
    for (int t = 0; t < min(kWarpTokens, count - own); ++t) {
      float sum = 0;
#pragma unroll
      for (int tap = 0; tap < kMaxTaps; ++tap) {
        if (tap <= kept) sum = fmaf(window[(own + t + tap) * kLanes], weights[tap], sum);
      }
      if (writes) values[t * part.width] = sigmoid_gate(Activation::kSilu, sum);
    }
  }
#pragma unroll
  for (int i = 0; i < kMaxTaps - 1; ++i) {
    if (keeps && writes && i < kept) history[i * channels] = earlier[i];
  }
}

__device__ float decay_of(const Decay& decay, float x, float rate) {
  if (decay.floor != 0) return expf(decay.floor * sigmoid(rate * x));
  return expf(-rate * (fmaxf(x, 0) + log1pf(expf(-fabsf(x)))));
}

// A warp has a strip of columns of a head's state, which lies as [strip][key feature][column]. `Parts` lanes
// share a column: lane part * kColumns + column holds its features part, part + Parts and so on.
template <int Parts>
struct Strip {
  static constexpr int kColumns = kLanes / Parts;
  static constexpr int kFours = kLaneFloats / 4;
  static constexpr int kRoom = Parts * kFours;  // for a token's features, in fours
  static constexpr int kRunTokens = 128 / Parts;

  // Of element i of the four at `place`, so that a lane's own are at part, part + Parts and so on.
  __device__ static int feature_at(int place, int i) {
    return (place / Parts * 4 + i) * Parts + place % Parts;
  }
};

// What a block needs of a run of tokens.
template <int Parts>
struct Operands {
  using Own = Strip<Parts>;
  static constexpr int kBlockColumns = kWarps * Own::kColumns;

  float4 queries[Own::kRunTokens][Own::kRoom];
  float4 keys[Own::kRunTokens][Own::kRoom];
  float4 decays[Own::kRunTokens][Own::kRoom];
  float values[Own::kRunTokens][kBlockColumns];
  float strengths[Own::kRunTokens];

  // Each warp takes a few tokens, and loads all that they need before it uses any.
  __device__ void stage(const DeltaArgs& args, int first_row, int count, float rate) {
    constexpr int kTokens = Own::kRunTokens / kWarps, kFloats = Own::kRoom / kLanes * 4;
    const int width = args.shape.key_width, head = blockIdx.y, lane = lane_index();
    const int first_key = args.shape.key_head_of(head) * width, column = blockIdx.z * kBlockColumns + lane;
    const bool by_channel = args.decay.by_channel;
    if (warp_index() >= count) return;
    const auto token = [&](int i) { return i * kWarps + warp_index(); };
    const auto row = [&](int i) { return first_row + min(token(i), count - 1); };
    const auto feature = [&](int j) { return Own::feature_at(j / 4 * kLanes + lane, j % 4); };
    const auto put = [&](float4* to, const float(&from)[kFloats], float factor) {
#pragma unroll
      for (int j = 0; j < kFloats; j += 4)
        to[j / 4 * kLanes + lane] = {from[j] * factor, from[j + 1] * factor, from[j + 2] * factor,
                                     from[j + 3] * factor};
    };

    float q[kTokens][kFloats], k[kTokens][kFloats], v[kTokens];
#pragma unroll
    for (int i = 0; i < kTokens; ++i) {
#pragma unroll
      for (int j = 0; j < kFloats; ++j) {
        q[i][j] = feature(j) < width ? row_of(args.queries, row(i))[first_key + feature(j)] : 0;
        k[i][j] = feature(j) < width ? row_of(args.keys, row(i))[first_key + feature(j)] : 0;
      }
      const bool exists = lane < kBlockColumns && column < args.shape.value_width;
      v[i] = exists ? row_of(args.values, row(i))[head * args.shape.value_width + column] : 0;
    }
    // Lane i has the scalars of token i.
    const float strength = sigmoid(row_of(args.strengths, row(lane))[head]);
    const float of_head =
        by_channel
            ? 0
            : decay_of(args.decay, row_of(args.decay_logits, row(lane))[head] + args.decay.bias[head], rate);
    if (lane < kTokens) strengths[token(lane)] = strength;

    const auto inverse_length = [](const float(&x)[kFloats]) {
      float squares = 0;
#pragma unroll
      for (const float value : x) squares = fmaf(value, value, squares);
      return rsqrtf(lanes_sum(squares) + kUnitLengthEpsilon);
    };
#pragma unroll
    for (int i = 0; i < kTokens; ++i) {
      put(queries[token(i)], q[i], inverse_length(q[i]) * rsqrtf(width));
      put(keys[token(i)], k[i], inverse_length(k[i]));
      if (lane < kBlockColumns) values[token(i)][lane] = v[i];
      const float decay = __shfl_sync(~0U, of_head, i);
#pragma unroll
      for (int j = lane; j < Own::kRoom; j += kLanes) decays[token(i)][j] = {decay, decay, decay, decay};
    }
#pragma unroll 1
    for (int i = 0; i < kTokens && token(i) < count && by_channel; ++i) {
      float own[kFloats];
#pragma unroll
      for (int j = 0; j < kFloats; ++j) {
        const int at = head * width + min(feature(j), width - 1);
        own[j] = decay_of(args.decay, row_of(args.decay_logits, row(i))[at] + args.decay.bias[at], rate);
      }
      put(decays[token(i)], own, 1);
    }
  }
};

__device__ float4 multiply_add(float4 a, float4 b, float4 c) {
  return {fmaf(a.x, b.x, c.x), fmaf(a.y, b.y, c.y), fmaf(a.z, b.z, c.z), fmaf(a.w, b.w, c.w)};
}

// Blocks are [sequences, value heads, strips].
template <int Parts>
__global__ void __launch_bounds__(kThreads)
    delta_kernel(const __grid_constant__ DeltaArgs args, Sequences sequences) {
  using Own = Strip<Parts>;
  __shared__ Operands<Parts> run;
  // Each lane's share, added up after the run, since no token waits for it. The padding spreads the banks.
  __shared__ float outputs[Own::kRunTokens][kThreads + Own::kColumns];
  start_next_kernel();
  const int width = args.shape.key_width, value_width = args.shape.value_width, head = blockIdx.y;
  const int part = lane_index() / Own::kColumns,
            own = warp_index() * Own::kColumns + lane_index() % Own::kColumns;
  const int strip = blockIdx.z * kWarps + warp_index(), column = blockIdx.z * kWarps * Own::kColumns + own;
  const SequenceRows sequence = sequences.rows[blockIdx.x];
  const bool starts = sequences.positions[sequence.first_row] == 0;
  const float rate = expf(args.decay.log_rates[head]);
  float* stored =
      sequences.slot(args.state) + head * args.shape.head_floats() + strip * Own::kColumns * width;
  if (lane_index() * Parts < width) prefetch(stored + lane_index() * kLanes);
  stored += lane_index();
  await_inputs();

  const auto load = [&](int j) { return !starts && j * Parts + part < width ? stored[j * kLanes] : 0; };
  float4 state[Own::kFours];
#pragma unroll
  for (int j = 0; j < Own::kFours; ++j)
    state[j] = {load(4 * j), load(4 * j + 1), load(4 * j + 2), load(4 * j + 3)};
  const auto sum_of = [](float4 four) { return (four.x + four.y) + (four.z + four.w); };

  for (int done = 0; done < sequence.row_count; done += Own::kRunTokens) {
    const int count = min(+Own::kRunTokens, sequence.row_count - done), first_row = sequence.first_row + done;
    run.stage(args, first_row, count, rate);
    __syncthreads();
#pragma unroll 4
    for (int t = 0; t < count; ++t) {
      float4 keys[Own::kFours], recalled{}, output{};
#pragma unroll
      for (int j = 0; j < Own::kFours; ++j) {
        keys[j] = run.keys[t][j * Parts + part];
        state[j] = multiply_add(state[j], run.decays[t][j * Parts + part], {});
        recalled = multiply_add(keys[j], state[j], recalled);
      }
      const float change =
          (run.values[t][own] - strided_lanes_sum<Own::kColumns>(sum_of(recalled))) * run.strengths[t];
#pragma unroll
      for (int j = 0; j < Own::kFours; ++j) {
        state[j] = multiply_add(keys[j], {change, change, change, change}, state[j]);
        output = multiply_add(run.queries[t][j * Parts + part], state[j], output);
      }
      outputs[t][threadIdx.x] = sum_of(output);
    }
    __syncthreads();
    for (int t = part; t < count && column < value_width; t += Parts) {
      float sum = 0;
#pragma unroll
      for (int i = 0; i < Parts; ++i) sum += outputs[t][threadIdx.x + (i - part) * Own::kColumns];
      row_of(args.values, first_row + t)[head * value_width + column] = sum;
    }
  }
#pragma unroll
  for (int j = 0; j < kLaneFloats; ++j) {
    const float4 four = state[j / 4];
    if (j * Parts + part < width)
      stored[j * kLanes] = j % 4 == 0 ? four.x : j % 4 == 1 ? four.y : j % 4 == 2 ? four.z : four.w;
  }
}

// A warp for each head of each row.
__global__ void __launch_bounds__(kThreads)
    finish_kernel(Rows gates, Rows outputs, Norm norm, Activation activation) {
  constexpr int kFloats = kMaxDeltaWidth / kLanes;
  start_next_kernel();
  const int head = blockIdx.x * kWarps + warp_index(), width = gates.width;
  const auto load = [&](float(&to)[kFloats], const float* from) {
#pragma unroll
    for (int j = 0; j < kFloats; ++j)
      to[j] = j * kLanes + lane_index() < width ? from[j * kLanes + lane_index()] : 0;
  };
  float weights[kFloats], values[kFloats], logits[kFloats], squares = 0;
  load(weights, norm.weight);
  await_inputs();
  if (head >= gates.count) return;
  load(values, row_of(outputs, head));
  load(logits, row_of(gates, head));
#pragma unroll
  for (const float value : values) squares = fmaf(value, value, squares);
  const float gain = rsqrtf(lanes_sum(squares) / width + norm.epsilon);
#pragma unroll
  for (int j = 0; j < kFloats; ++j) {
    const int at = j * kLanes + lane_index();
    if (at < width)
      row_of(gates, head)[at] = activated(activation, logits[j]) * (values[j] * gain * weights[j]);
  }
}

template <int Parts>
void launch_delta(const Device& device, const DeltaArgs& args, const Batch& batch) {
  static_assert(kStateColumns % Operands<Parts>::kBlockColumns == 0);
  const dim3 blocks(batch.sequences.size(), args.shape.value_heads,
                    divide_up(args.shape.value_width, Operands<Parts>::kBlockColumns));
  const bool is_short = batch.rows() - std::ssize(batch.sequences) < Strip<Parts>::kRunTokens;
  launch<delta_kernel<Parts>>(device, {.blocks = blocks, .threads = kThreads, .starts_early = is_short}, args,
                              sequences_of(batch));
}

}  // namespace

void convolve(const Device& device, const ConvolveArgs& args, const Batch& batch) {
  int channels = 0;
  for (const Rows& part : args.parts) channels += part.width;
  const int sequences = static_cast<int>(batch.sequences.size()), longest = batch.rows() - sequences + 1;
  const int warps = std::min(divide_up(longest, kWarpTokens), kConvolvingWarps);
  const Grid grid{dim3(sequences, divide_up(channels, kLanes)), warps * kLanes,
                  (kMaxTaps + warps * kWarpTokens) * kLanes * static_cast<int>(sizeof(float))};
  launch<convolve_kernel>(device, grid, args, sequences_of(batch), channels);
}

void delta_rule(const Device& device, const DeltaArgs& args, const Batch& batch) {
  constexpr int kMostParts = kMaxDeltaWidth / kLaneFloats;
  const bool is_narrow = args.shape.key_width <= kMaxDeltaWidth / 2;
  (is_narrow ? launch_delta<kMostParts / 2> : launch_delta<kMostParts>)(device, args, batch);
  const Rows gates = args.gates.split(args.shape.value_width);
  launch<finish_kernel>(device, {dim3(divide_up(gates.count, kWarps)), kThreads}, gates,
                        args.values.split(gates.width), args.norm, args.activation);
}

}  // namespace turing::cuda
