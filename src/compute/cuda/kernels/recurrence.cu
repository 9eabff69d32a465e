// Goes through each sequence a token at a time, with its state in registers.
#include "compute/cuda/kernels/common.cuh"
#include "compute/cuda/kernels/recurrence.hpp"

namespace turing::cuda {
namespace {

constexpr int kThreads = 128;
constexpr int kRunTokens = 8;    // whose operands are fetched together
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

__device__ float sigmoid(float x) { return 1 / (1 + expf(-x)); }

// A thread has one channel. The history is [taps - 1, channels], the latest first.
__global__ void __launch_bounds__(kThreads)
    convolve_kernel(const __grid_constant__ ConvolveArgs args, Sequences sequences, int channels) {
  start_next_kernel();
  const int channel = blockIdx.y * kThreads + threadIdx.x, kept = args.taps - 1;
  if (channel >= channels) return;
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
  float weights[kMaxTaps], window[kMaxTaps];  // by age
#pragma unroll
  for (int age = 0; age < kMaxTaps; ++age)
    weights[age] = age <= kept ? args.weights[(kept - age) * channels + channel] : 0;
  await_inputs();

  float* history = sequences.slot(args.history) + channel;
#pragma unroll
  for (int age = 0; age < kMaxTaps; ++age) window[age] = age < kept && !starts ? history[age * channels] : 0;
  for (int done = 0; done < sequence.row_count; done += kRunTokens) {
    // Loads come before stores: the compiler cannot tell that they never meet.
    float inputs[kRunTokens];
#pragma unroll
    for (int t = 0; t < kRunTokens; ++t)
      inputs[t] = done + t < sequence.row_count ? row_of(part, sequence.first_row + done + t)[column] : 0;
#pragma unroll
    for (int t = 0; t < kRunTokens; ++t) {
      if (done + t >= sequence.row_count) break;
      float sum = inputs[t] * weights[0];
#pragma unroll
      for (int age = kMaxTaps - 1; age > 0; --age) {
        window[age] = window[age - 1];
        if (age <= kept) sum = fmaf(window[age], weights[age], sum);
      }
      window[0] = inputs[t];
      row_of(part, sequence.first_row + done + t)[column] = sum * sigmoid(sum);
    }
  }
#pragma unroll
  for (int age = 0; age < kMaxTaps; ++age) {
    if (age < kept) history[age * channels] = window[age];
  }
}

// By a warp. `out` is padded with zeros to `Room`.
template <int Room>
__device__ void scale_to_length(float (&out)[Room], const float* input, int width, float length) {
  float squares = 0;
  for (int i = lane_index(); i < width; i += kLanes) squares = fmaf(input[i], input[i], squares);
  const float factor = length / sqrtf(lanes_sum(squares) + kUnitLengthEpsilon);
  for (int i = lane_index(); i < Room; i += kLanes) out[i] = i < width ? input[i] * factor : 0;
}

__device__ float decay_of(const DeltaArgs& args, int row, int index, float rate) {
  const float x = row_of(args.decay_logits, row)[index] + args.decay.bias[index];
  if (args.decay.floor != 0) return expf(args.decay.floor * sigmoid(rate * x));
  return expf(-rate * (fmaxf(x, 0) + log1pf(expf(-fabsf(x)))));
}

// A block has some columns of the head blockIdx.y, and `Lanes` neighbouring threads share a column. A head's
// state is [value width, key width].
template <int Lanes>
__global__ void __launch_bounds__(kThreads)
    delta_kernel(const __grid_constant__ DeltaArgs args, Sequences sequences) {
  constexpr int kRoom = Lanes * kLaneFloats, kColumns = kThreads / Lanes;
  __shared__ float queries[kRunTokens][kRoom], keys[kRunTokens][kRoom], decays[kRunTokens][kRoom];
  __shared__ float values[kRunTokens][kColumns], strengths[kRunTokens];
  start_next_kernel();
  const int width = args.shape.key_width, value_width = args.shape.value_width, head = blockIdx.y;
  const int first_column = blockIdx.z * kColumns, own = threadIdx.x / Lanes, part = threadIdx.x % Lanes;
  const int first_key = args.shape.key_head_of(head) * width, first_value = head * value_width + first_column;
  const bool has_column = first_column + own < value_width;
  const SequenceRows sequence = sequences.rows[blockIdx.x];
  const bool starts = sequences.positions[sequence.first_row] == 0;
  const float rate = expf(args.decay.log_rates[head]);
  await_inputs();

  float* stored = sequences.slot(args.state) + head * args.shape.head_floats() + (first_column + own) * width;
  float state[kLaneFloats];
#pragma unroll
  for (int j = 0; j < kLaneFloats; ++j)
    state[j] = has_column && !starts && j * Lanes + part < width ? stored[j * Lanes + part] : 0;

  for (int done = 0; done < sequence.row_count; done += kRunTokens) {
    const int count = min(kRunTokens, sequence.row_count - done), first_row = sequence.first_row + done;
    for (int t = warp_index(); t < count; t += kThreads / kLanes) {
      const int row = first_row + t, lane = lane_index();
      scale_to_length(queries[t], row_of(args.queries, row) + first_key, width, 1 / sqrtf(width));
      scale_to_length(keys[t], row_of(args.keys, row) + first_key, width, 1);
      const float of_head = args.decay.by_channel ? 0 : decay_of(args, row, head, rate);
      for (int i = lane; i < kRoom; i += kLanes)
        decays[t][i] =
            args.decay.by_channel && i < width ? decay_of(args, row, head * width + i, rate) : of_head;
      if (lane < kColumns)
        values[t][lane] =
            first_column + lane < value_width ? row_of(args.values, row)[first_value + lane] : 0;
      if (lane == 0) strengths[t] = sigmoid(row_of(args.strengths, row)[head]);
    }
    __syncthreads();

#pragma unroll 1
    for (int t = 0; t < count; ++t) {
      float recalled = 0, output = 0;
#pragma unroll
      for (int j = 0; j < kLaneFloats; ++j) {
        state[j] = __fmul_rn(state[j], decays[t][j * Lanes + part]);
        recalled = fmaf(keys[t][j * Lanes + part], state[j], recalled);
      }
      const float change = (values[t][own] - lanes_sum<Lanes>(recalled)) * strengths[t];
#pragma unroll
      for (int j = 0; j < kLaneFloats; ++j) {
        state[j] = fmaf(keys[t][j * Lanes + part], change, state[j]);
        output = fmaf(queries[t][j * Lanes + part], state[j], output);
      }
      output = lanes_sum<Lanes>(output);
      if (has_column && part == 0) row_of(args.values, first_row + t)[first_value + own] = output;
    }
    __syncthreads();
  }
#pragma unroll
  for (int j = 0; j < kLaneFloats; ++j) {
    if (has_column && j * Lanes + part < width) stored[j * Lanes + part] = state[j];
  }
}

template <int Lanes>
void launch_delta(const Device& device, const DeltaArgs& args, const Batch& batch) {
  const dim3 blocks(batch.sequences.size(), args.shape.value_heads,
                    divide_up(args.shape.value_width, kThreads / Lanes));
  launch<delta_kernel<Lanes>>(device, {blocks, kThreads}, args, sequences_of(batch));
}

}  // namespace

void convolve(const Device& device, const ConvolveArgs& args, const Batch& batch) {
  int channels = 0;
  for (const Rows& part : args.parts) channels += part.width;
  const dim3 blocks(batch.sequences.size(), divide_up(channels, kThreads));
  launch<convolve_kernel>(device, {blocks, kThreads}, args, sequences_of(batch), channels);
}

void advance_states(const Device& device, const DeltaArgs& args, const Batch& batch) {
  constexpr int kMostLanes = kMaxDeltaWidth / kLaneFloats;
  const bool is_narrow = args.shape.key_width <= kMaxDeltaWidth / 2;
  (is_narrow ? launch_delta<kMostLanes / 2> : launch_delta<kMostLanes>)(device, args, batch);
}

}  // namespace turing::cuda
