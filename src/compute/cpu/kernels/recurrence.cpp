// Compiled once for each instruction set, under the name TURING_KERNELS.
#include "compute/cpu/kernels/elementwise.hpp"
#include "compute/cpu/recurrence_kernels.hpp"

namespace turing::cpu {
namespace {

// Columns of a head's state do not depend on each other. They lie in strips, [key width, kStripColumns], each
// of which stays in the first-level cache while a run of tokens passes over it.
constexpr int kStripVectors = kLanes == 4 ? 4 : 2;
constexpr int kStripColumns = kStripVectors * kLanes;
constexpr int kRunTokens = 32;
static_assert(kStateColumns % kStripColumns == 0);

// A decay below e^-40 is taken for 0, which keeps subnormals out of the state.
constexpr float kLeastLogDecay = -40;

void convolve(const ConvolveTask& task) {
  const int kept = task.taps - 1;
  for (int row = 0; row < task.row_count; ++row) {
    const int position = task.first_position + row, first_tap = larger(0, kept - position);
    const float* earlier[kMaxTaps];
    for (int tap = first_tap; tap < kept; ++tap)
      earlier[tap] = task.history + (position + tap) % kept * task.channels;
    float* oldest = task.history + position % kept * task.channels;
    float* values = task.rows + row * task.row_stride;
    const auto convolve_lanes = [&](int i, int count) __attribute__((always_inline)) {
      __builtin_prefetch(values + 2 * task.row_stride + i);
      const F32 x = load(values + i, count);
      F32 sum = x * load(task.weights + kept * task.weight_stride + i, count);
      for (int tap = first_tap; tap < kept; ++tap) {
        const F32 weights = load(task.weights + tap * task.weight_stride + i, count);
        sum = multiply_add(load(earlier[tap] + i, count), weights, sum);
      }
      store(oldest + i, x, count);
      store(values + i, times_sigmoid(sum, sum), count);
    };
    const int whole = task.channels / kLanes * kLanes;
    for (int i = 0; i < whole; i += kLanes) convolve_lanes(i, kLanes);
    if (whole < task.channels) convolve_lanes(whole, task.channels - whole);
  }
}

TURING_INLINE F32 sigmoid(F32 x) { return times_sigmoid(broadcast(1.0F), x); }

// log(1 + u) is 2 atanh(u / (2 + u)), whose series is short for u up to 1.
TURING_INLINE F32 softplus(F32 x) {
  const F32 u = exponential(smaller(x, -x)), z = u / (2.0F + u);
  const F32 square = z < 1e-9F ? F32{} : z * z;
  F32 series{};
  TURING_UNROLL
  for (int power = 15; power > 0; power -= 2) series = multiply_add(series, square, broadcast(2.0F / power));
  return multiply_add(z, series, larger(F32{}, x));
}

TURING_INLINE F32 decay_of(F32 x, F32 rate, float floor) {
  const F32 logarithm = floor != 0 ? floor * sigmoid(rate * x) : -rate * softplus(x);
  return logarithm < kLeastLogDecay ? F32{} : exponential(logarithm);
}

void scale_to_length(float* out, const float* input, int count, float length) {
  F32 squares{};
  for (int i = 0; i < count; i += kLanes) {
    const F32 x = load(input + i, count - i);
    squares = multiply_add(x, x, squares);
  }
  const float factor = length / __builtin_sqrtf(reduce(squares, plus) + kUnitLengthEpsilon);
  for (int i = 0; i < count; i += kLanes) store(out + i, load(input + i, count - i) * factor);
}

// One token's operands, copied together because the rows that they come from share cache sets.
struct Operands {
  float* query;
  float* key;
  float* decay;
  float* values;  // padded with zeros; the outputs replace them
  float strength;
};

TURING_INLINE float* at(const Rows& rows, int row, int column) {
  return rows.data + static_cast<ptrdiff_t>(row) * rows.width + column;
}

TURING_INLINE float* values_of(const DeltaTask& task, int row) {
  return at(task.args.values, row, task.head * task.args.shape.value_width + task.first_column);
}

void prepare(Operands& token, const DeltaTask& task, int row) {
  const DeltaArgs& args = task.args;
  const int width = args.shape.key_width;
  scale_to_length(token.query, at(args.queries, row, task.key_head * width), width,
                  1 / __builtin_sqrtf(static_cast<float>(width)));
  scale_to_length(token.key, at(args.keys, row, task.key_head * width), width, 1);
  token.strength = sigmoid(broadcast(*at(args.strengths, row, task.head)))[0];

  const F32 rate = exponential(broadcast(args.decay.log_rates[task.head]));
  const int first = args.decay.by_channel ? task.head * width : task.head;
  const float *logits = at(args.decay_logits, row, first), *bias = args.decay.bias + first;
  if (args.decay.by_channel) {
    for (int i = 0; i < width; i += kLanes) {
      const F32 x = load(logits + i, width - i) + load(bias + i, width - i);
      store(token.decay + i, decay_of(x, rate, args.decay.floor));
    }
  } else {
    const F32 decay = decay_of(broadcast(*logits + *bias), rate, args.decay.floor);
    for (int i = 0; i < width; i += kLanes) store(token.decay + i, decay);
  }

  const float* values = values_of(task, row);
  int i = 0;
  for (; i < task.columns; i += kLanes) store(token.values + i, load(values + i, task.columns - i));
  for (; i % kStripColumns != 0; i += kLanes) store(token.values + i, F32{});
}

// One pass over a strip. It writes the token `last` into the state and reads that token's output; then it
// decays the state for the token `next`, and finds the `change` that that one will write. Either half has the
// same arithmetic without the other, so it does not matter where a run ends.
template <bool HasLast, bool HasNext>
TURING_INLINE void sweep(float* strip, int width, int column, const Operands& last, const Operands& next,
                         F32 (&change)[kStripVectors]) {
  const float *queries = last.query, *keys = last.key, *decays = next.decay, *next_keys = next.key;
  F32 output[kStripVectors] = {}, recalled[kStripVectors] = {};
  for (int i = 0; i < width; ++i, strip += kStripColumns) {
    // Before any store, after which the compiler would load them again.
    const F32 query = broadcast(queries[i]), key = broadcast(keys[i]);
    const F32 decay = broadcast(decays[i]), next_key = broadcast(next_keys[i]);
    TURING_UNROLL
    for (int v = 0; v < kStripVectors; ++v) {
      F32 state = load(strip + v * kLanes);
      if constexpr (HasLast) {
        state = multiply_add(key, change[v], state);
        output[v] = multiply_add(query, state, output[v]);
      }
      if constexpr (HasNext) {
        state *= decay;
        recalled[v] = multiply_add(next_key, state, recalled[v]);
      } else if (v * kLanes % 16 == 0) {
        __builtin_prefetch(strip + width * kStripColumns + v * kLanes);  // the strip after this one
      }
      store(strip + v * kLanes, state);
    }
  }
  TURING_UNROLL
  for (int v = 0; v < kStripVectors; ++v) {
    if constexpr (HasLast) store(last.values + column + v * kLanes, output[v]);
    if constexpr (HasNext)
      change[v] = (load(next.values + column + v * kLanes) - recalled[v]) * next.strength;
  }
}

void delta_rule(const DeltaTask& task) {
  const int width = task.args.shape.key_width, padded = (width + 15) / 16 * 16;
  const int columns = (task.columns + kStripColumns - 1) / kStripColumns * kStripColumns;
  if (task.starts) std::memset(task.state, 0, sizeof(float) * width * columns);

  alignas(64) float memory[kRunTokens * 4 * kMaxDeltaWidth];
  Operands tokens[kRunTokens];
  for (int done = 0; done < task.row_count; done += kRunTokens) {
    const int count = smaller(kRunTokens, task.row_count - done), first_row = task.first_row + done;
    for (int t = 0; t < count; ++t) {
      float* own = memory + t * (3 * padded + columns);
      tokens[t] = {own, own + padded, own + 2 * padded, own + 3 * padded};
      prepare(tokens[t], task, first_row + t);
    }
    for (int column = 0; column < columns; column += kStripColumns) {
      float* strip = task.state + column * width;
      F32 change[kStripVectors];
      sweep<false, true>(strip, width, column, tokens[0], tokens[0], change);
      for (int t = 1; t < count; ++t)
        sweep<true, true>(strip, width, column, tokens[t - 1], tokens[t], change);
      sweep<true, false>(strip, width, column, tokens[count - 1], tokens[count - 1], change);
    }
    for (int t = 0; t < count; ++t)
      std::memcpy(values_of(task, first_row + t), tokens[t].values, sizeof(float) * task.columns);
  }
}

}  // namespace

extern const RecurrenceKernels TURING_KERNELS{convolve, delta_rule};

}  // namespace turing::cpu
