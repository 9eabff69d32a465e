#include "compute/reference/reference_recurrence.hpp"

#include <algorithm>
#include <cmath>
#include <vector>

#include "compute/reference/reference_math.hpp"

namespace turing {
namespace {

// Calls `body(row, state)` for each row in order, with its sequence's first `floats` of state.
void for_each_row(const Batch& batch, StateSlots slots, size_t floats, FunctionRef<void(int, float*)> body) {
  for (size_t index = 0; index < batch.sequences.size(); ++index) {
    const SequenceRows& sequence = batch.sequences[index];
    float* state = slots.data + batch.states[index] * slots.stride;
    if (batch.positions[sequence.first_row] == 0) std::fill_n(state, floats, 0.0F);
    for (int row = 0; row < sequence.row_count; ++row) body(sequence.first_row + row, state);
  }
}

std::vector<double> with_unit_length(const float* head, int width) {
  std::vector<double> values(head, head + width);
  double squares = kUnitLengthEpsilon;
  for (const double value : values) squares += value * value;
  for (double& value : values) value /= std::sqrt(squares);
  return values;
}

double decay_of(const DeltaArgs& args, int row, int head, int channel) {
  const Decay& decay = args.decay;
  const int index = decay.by_channel ? head * args.shape.key_width + channel : head;
  const double x = double{args.decay_logits.row(row)[index]} + decay.bias[index];
  const double rate = std::exp(double{decay.log_rates[head]});
  const double softplus = std::max(x, 0.0) + std::log1p(std::exp(-std::abs(x)));
  return std::exp(decay.floor != 0 ? decay.floor * sigmoid(rate * x) : -rate * softplus);
}

// `state` is [value width, key width]. The output takes the values' place.
void advance_head(const DeltaArgs& args, int row, int head, float* state) {
  const int width = args.shape.key_width, first = args.shape.key_head_of(head) * width;
  const std::vector<double> query = with_unit_length(args.queries.row(row) + first, width);
  const std::vector<double> key = with_unit_length(args.keys.row(row) + first, width);
  const double strength = sigmoid(args.strengths.row(row)[head]);
  std::vector<double> decays(width);
  for (int i = 0; i < width; ++i) decays[i] = decay_of(args, row, head, i);

  for (int column = 0; column < args.shape.value_width; ++column, state += width) {
    float& value = args.values.row(row)[head * args.shape.value_width + column];
    double recalled = 0, output = 0;
    for (int i = 0; i < width; ++i) recalled += key[i] * decays[i] * state[i];
    for (int i = 0; i < width; ++i) {
      state[i] = decays[i] * state[i] + strength * key[i] * (value - recalled);
      output += query[i] * state[i];
    }
    value = output / std::sqrt(width);
  }
}

class ReferenceRecurrence final : public Recurrence {
 public:
  explicit ReferenceRecurrence(Backend& backend) : backend_(backend) {}

  // A channel's history is its latest inputs, the oldest first.
  void convolve(const ConvolveArgs& args, const Batch& batch) override {
    const int kept = args.taps - 1;
    size_t channels = 0;
    for (const Rows& part : args.parts) channels += part.width;
    for_each_row(batch, args.history, kept * channels, [&](int row, float* history) {
      for (const float* weights = args.weights; const Rows& part : args.parts) {
        for (int i = 0; i < part.width; ++i, ++weights, history += kept) {
          float& x = part.row(row)[i];
          double sum = double{x} * weights[kept * channels];
          for (int tap = 0; tap < kept; ++tap) sum += double{history[tap]} * weights[tap * channels];
          std::copy(history + 1, history + kept, history);
          history[kept - 1] = x;
          x = sum * sigmoid(sum);
        }
      }
    });
  }

  void delta_rule(const DeltaArgs& args, const Batch& batch) override {
    const DeltaShape& shape = args.shape;
    for_each_row(batch, args.state, shape.state_floats(), [&](int row, float* state) {
      for (int head = 0; head < shape.value_heads; ++head, state += shape.head_floats())
        advance_head(args, row, head, state);
    });
    const Rows heads = args.values.split(shape.value_width);
    backend_.normalize(heads, heads, args.norm);
    backend_.activate(args.gates, args.activation, args.values.data);
  }

 private:
  Backend& backend_;
};

}  // namespace

std::unique_ptr<Recurrence> make_reference_recurrence(Backend& backend) {
  return std::make_unique<ReferenceRecurrence>(backend);
}

}  // namespace turing
