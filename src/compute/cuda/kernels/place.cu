// Norms, turns and stores heads. A warp takes some heads of one row, which share their angles; further blocks
// store the values.
#include "compute/cuda/kernels/pages.cuh"

namespace turing::cuda {
namespace {

constexpr int kWarps = 4;
constexpr int kThreads = kWarps * kLanes;
constexpr int kRound = kMaxRotaryPairs / kLanes;  // of pairs for a lane, and of values for a thread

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
  const float turns = rintf(angle * (1 / kTurnHigh));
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

// A page holds one feature of its tokens side by side, so neighbouring threads take neighbouring rows. The
// blocks of each `kPageTokens` rows share those rows' values.
__device__ void store_values(const Placement& args, int part) {
  const int first_row = blockIdx.x / kPageTokens * kPageTokens, width = args.values.width;
  const int rows = min(args.values.count - first_row, kPageTokens);
  const float* sources[kRound];
  uint16_t* targets[kRound];
#pragma unroll
  for (int k = 0; k < kRound; ++k) {
    const int own = (part * kRound + k) * kThreads + threadIdx.x;
    sources[k] = nullptr;
    if (own >= width) continue;
    const unsigned index = (blockIdx.x - first_row) * width + own;
    const unsigned row = first_row + index % rows, column = index / rows, slot = args.slots[row];
    sources[k] = row_of(args.values, row) + column;
    targets[k] = page_of(args.pages, slot / kPageTokens, column / args.head_width) +
                 kPageTokens * args.pages.stored_width +
                 value_offset(slot % kPageTokens, column % args.head_width);
  }
  await_inputs();
  float values[kRound];
#pragma unroll
  for (int k = 0; k < kRound; ++k) values[k] = sources[k] != nullptr ? *sources[k] : 0;
#pragma unroll
  for (int k = 0; k < kRound; ++k) {
    if (sources[k] != nullptr) *targets[k] = as_cached(values[k]);
  }
}

// Loads come before stores: the compiler cannot tell that they never meet.
template <class Write>
__device__ void turn_head(const HeadNorm& normed, int width, const Rotary& rotary,
                          const float2 (&turns)[kRound], const Write& write) {
  float2 pairs[kRound];
#pragma unroll
  for (int k = 0, i = lane_index(); k < kRound; ++k, i += kLanes) {
    if (i < rotary.pairs) pairs[k] = {normed[i], normed[i + rotary.pairs]};
  }
#pragma unroll
  for (int k = 0, i = lane_index(); k < kRound; ++k, i += kLanes) {
    if (i >= rotary.pairs) break;
    write(i, (pairs[k].x * turns[k].x - pairs[k].y * turns[k].y) * rotary.scale);
    write(i + rotary.pairs, (pairs[k].y * turns[k].x + pairs[k].x * turns[k].y) * rotary.scale);
  }
#pragma unroll 1
  for (int i = 2 * rotary.pairs + lane_index(); i < width; i += kLanes) write(i, normed[i]);
}

// The first `head_blocks` of a row take the heads of the queries, and then of the keys.
__global__ void __launch_bounds__(kThreads)
    place_kernel(const __grid_constant__ Placement args, int head_blocks) {
  start_next_kernel();
  if (static_cast<int>(blockIdx.y) >= head_blocks) return store_values(args, blockIdx.y - head_blocks);
  const int row = blockIdx.x, width = args.head_width, query_heads = args.queries.width / width;
  const int heads = query_heads + args.keys.width / width;
  const unsigned slot = args.keys.width > 0 ? args.slots[row] : 0;

  float places[kAxes];
#pragma unroll
  for (int axis = 0; axis < kAxes; ++axis) {
    const bool has_own = args.rotary.is_spatial && args.coordinates != nullptr;
    places[axis] = static_cast<float>(has_own ? args.coordinates[row * kAxes + axis] : args.positions[row]);
  }
  float2 turns[kRound];
#pragma unroll
  for (int k = 0, i = lane_index(); k < kRound; ++k, i += kLanes) {
    if (i < args.rotary.pairs) turns[k] = cosine_and_sine(angle_of(args.rotary, i, places));
  }
  await_inputs();

#pragma unroll 1
  for (int head = blockIdx.y * kWarps + warp_index(); head < heads; head += head_blocks * kWarps) {
    const bool is_query = head < query_heads;
    const int index = is_query ? head : head - query_heads;
    float* x = row_of(is_query ? args.queries : args.keys, row) + index * width;
    uint16_t* page = is_query ? nullptr : page_of(args.pages, slot / kPageTokens, index);
    turn_head({is_query ? args.query_norm : args.key_norm, x, width}, width, args.rotary, turns,
              [&](int i, float value) {
                if (is_query) {
                  x[i] = value;
                } else {
                  page[key_offset(slot % kPageTokens, i)] = as_cached(value);
                }
              });
  }
}

// A block for each graft and head.
__global__ void __launch_bounds__(kThreads) graft_kernel(const Pages pages, const Graft* grafts) {
  start_next_kernel();
  const Graft graft = grafts[blockIdx.x];
  const uint16_t* from = page_of(pages, graft.from_slot / kPageTokens, blockIdx.y);
  uint16_t* to = page_of(pages, graft.to_slot / kPageTokens, blockIdx.y);
  await_inputs();
  for (int i = threadIdx.x; i < graft.count * pages.head_width; i += kThreads) {
    const int token = graft.from_slot % kPageTokens + i / pages.head_width, feature = i % pages.head_width;
    const int key = key_offset(token, feature);
    const int value = kPageTokens * pages.stored_width + value_offset(token, feature);
    to[key] = from[key];
    to[value] = from[value];
  }
}

}  // namespace

void graft(const Device& device, const Pages& pages, std::span<const Graft> grafts) {
  launch<graft_kernel>(device, {dim3(grafts.size(), pages.heads), kThreads}, pages, grafts.data());
}

void place(const Device& device, const Placement& placement, int rows) {
  const int heads = (placement.queries.width + placement.keys.width) / placement.head_width;
  const int head_blocks = divide_up(heads, kWarps * (rows > kNarrowTokens ? 4 : 1));
  const dim3 blocks(rows, head_blocks + divide_up(placement.values.width, kRound * kThreads));
  launch<place_kernel>(device, {blocks, kThreads}, placement, head_blocks);
}

}  // namespace turing::cuda
