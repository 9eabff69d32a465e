// Norms, turns and stores heads, a warp for each.
#include "compute/cuda/kernels/pages.cuh"

namespace turing::cuda {
namespace {

constexpr int kWarps = 4;
constexpr int kRound = 4;

class HeadNorm {
 public:
  __device__ HeadNorm(const Norm& norm, const float* x, int width) : norm_(norm), x_(x) {
    if (norm.weight == nullptr) return;
    if (norm.centred) {
      for (int i = lane_index(); i < width; i += kLanes) mean_ += x[i];
      mean_ = lanes_sum(mean_) / width;
    }
    float squares = 0;
    for (int i = lane_index(); i < width; i += kLanes) squares += (x[i] - mean_) * (x[i] - mean_);
    gain_ = 1 / sqrtf(lanes_sum(squares) / width + norm.epsilon);
    __syncwarp();  // the head is about to be overwritten
  }

  __device__ float operator[](int i) const {
    if (norm_.weight == nullptr) return x_[i];
    return (x_[i] - mean_) * gain_ * norm_.weight[i] + (norm_.bias != nullptr ? norm_.bias[i] : 0);
  }

 private:
  const Norm norm_;
  const float* x_;
  float mean_ = 0;
  float gain_ = 1;
};

// Of any angle. The remainder is taken in two parts, which keeps it as exact as a float can be.
__device__ float2 cosine_and_sine(float angle) {
  constexpr float kTurnHigh = 6.2831854820251465F, kTurnLow = -1.7484556000744883e-7F;
  const float turns = rintf(angle / kTurnHigh);
  const float rest = fmaf(-turns, kTurnLow, fmaf(-turns, kTurnHigh, angle));
  return {__cosf(rest), __sinf(rest)};
}

__device__ float angle_of(const Rotary& rotary, int pair, const float (&places)[kAxes]) {
  float angle = __fmul_rn(places[0], rotary.frequencies[pair]);
  if (!rotary.is_spatial) return angle;
#pragma unroll
  for (int axis = 1; axis < kAxes; ++axis)
    angle += __fmul_rn(places[axis], rotary.frequencies[axis * rotary.pairs + pair]);
  return angle;
}

__device__ uint16_t as_cached(float value) { return to_pair(clamp_to_half(value), 0); }

__global__ void __launch_bounds__(kWarps* kLanes) place_kernel(const __grid_constant__ Placement args) {
  start_next_kernel();
  const int row = blockIdx.x, width = args.head_width, lane = lane_index();
  // The warps take the heads of the queries, then of the keys, then of the values.
  int column = (blockIdx.y * kWarps + warp_index()) * width;
  const bool is_query = column < args.queries.width;
  if (!is_query) column -= args.queries.width;
  const bool is_value = !is_query && column >= args.keys.width;
  if (is_value) column -= args.keys.width;
  if (is_value && column >= args.values.width) return;

  float places[kAxes];
#pragma unroll
  for (int axis = 0; axis < kAxes; ++axis) {
    const bool has_own = args.rotary.is_spatial && args.coordinates != nullptr;
    places[axis] = static_cast<float>(has_own ? args.coordinates[row * kAxes + axis] : args.positions[row]);
  }
  const int slot = is_query ? 0 : args.slots[row], pairs = is_value ? 0 : args.rotary.pairs;
  if (lane < pairs) prefetch(args.rotary.frequencies + lane * pairs / kLanes);
  await_inputs();

  float* x = row_of(is_query ? args.queries : is_value ? args.values : args.keys, row) + column;
  uint16_t* page = is_query ? nullptr : page_of(args.pages, slot / kPageTokens, column / width);
  const auto write = [&](int i, float value) {
    const int token = slot % kPageTokens;
    if (is_query) {
      x[i] = value;
    } else {
      page[is_value ? kPageTokens * args.pages.stored_width + value_offset(token, i) : key_offset(token, i)] =
          as_cached(value);
    }
  };

  const HeadNorm normed(is_query ? args.query_norm : is_value ? Norm{} : args.key_norm, x, width);
  // Loads come before stores, in rounds: the compiler cannot tell that they never meet.
  for (int start = lane; start < width - pairs; start += kRound * kLanes) {
    float firsts[kRound], seconds[kRound], angles[kRound];
#pragma unroll
    for (int k = 0; k < kRound; ++k) {
      const int i = start + k * kLanes;
      firsts[k] = i < pairs ? normed[i] : 0;
      angles[k] = i < pairs ? angle_of(args.rotary, i, places) : 0;
      seconds[k] = i + pairs < width ? normed[i + pairs] : 0;
    }
#pragma unroll
    for (int k = 0; k < kRound; ++k) {
      const int i = start + k * kLanes;
      if (i < pairs) {
        const float2 turn = cosine_and_sine(angles[k]);
        write(i, (firsts[k] * turn.x - seconds[k] * turn.y) * args.rotary.scale);
        write(i + pairs, (seconds[k] * turn.x + firsts[k] * turn.y) * args.rotary.scale);
      } else if (i + pairs < width) {
        write(i + pairs, seconds[k]);
      }
    }
  }
}

}  // namespace

void place(const Device& device, const Placement& placement, int rows) {
  const int columns = placement.queries.width + placement.keys.width + placement.values.width;
  const dim3 blocks(rows, divide_up(columns / placement.head_width, kWarps));
  launch<place_kernel>(device, {blocks, kWarps * kLanes}, placement);
}

}  // namespace turing::cuda
