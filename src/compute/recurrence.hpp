#pragma once

#include "compute/batch.hpp"
#include "compute/operands.hpp"

namespace turing {

inline constexpr int kMaxTaps = 8;
inline constexpr int kMaxDeltaWidth = 256;  // of a head's keys, and of its values
inline constexpr int kStateColumns = 32;    // a head's state is padded to a multiple of this many values

// What an operation keeps of each sequence, in the slot that `Batch::states` names and in whatever layout its
// back end chose.
struct StateSlots {
  float* data;
  size_t stride;
};

// In place, y[t] = silu(sum over j of weights[j] * x[t + 1 - taps + j]) for each channel, with zeros before
// position 0.
struct ConvolveArgs {
  static constexpr int kParts = 3;

  Rows parts[kParts];    // the channels, side by side
  const float* weights;  // [taps, channels]
  int taps;              // at least 2
  StateSlots history;    // of (taps - 1) * channels floats
};

struct DeltaShape {
  int key_heads;
  int value_heads;  // a multiple of those
  int key_width;    // these two are of one head
  int value_width;
  // Value head h reads key head h % key_heads. Otherwise neighbours share one.
  bool heads_take_turns = false;

  constexpr int key_head_of(int head) const {
    return heads_take_turns ? head % key_heads : head / (value_heads / key_heads);
  }
  constexpr int head_floats() const {
    return key_width * ((value_width + kStateColumns - 1) / kStateColumns * kStateColumns);
  }
  constexpr size_t state_floats() const { return static_cast<size_t>(value_heads) * head_floats(); }
};

// With x = logit + bias and rate = exp(log_rate), the logarithm of a decay is -rate * softplus(x), or
// floor * sigmoid(rate * x) if there is a floor.
struct Decay {
  const float* log_rates;   // [value heads]
  const float* bias;        // one for each logit
  bool by_channel = false;  // a head has a logit for each feature of its keys, rather than one for all
  float floor = 0;          // negative, or 0 for none
};

inline constexpr float kUnitLengthEpsilon = 1e-6F;  // added to the squared length of a query or a key

// The gated delta rule (Yang, Kautz and Hatamizadeh, 2024). A head's state S is [key width, value width].
// With q and k scaled to unit length, each row in turn does
//   S = decay * S;  S += sigmoid(strength) * k (v - k^T S)^T;  o = q^T S / sqrt(key width)
// and then gates = activation(gates) * norm(o).
struct DeltaArgs {
  DeltaShape shape;
  Rows queries;  // [rows, key heads * key width]
  Rows keys;
  Rows values;     // [rows, value heads * value width]; holds anything afterwards
  Rows strengths;  // [rows, value heads]
  Rows decay_logits;
  Decay decay;
  Rows gates;  // the shape of `values`
  Activation activation;
  Norm norm;         // over each head
  StateSlots state;  // of shape.state_floats()
};

// A back end's operations for layers whose memory of a sequence has a fixed size. Both take all of the
// batch's rows, and give the same bits however a sequence is cut into steps.
class Recurrence {
 public:
  virtual ~Recurrence() = default;

  virtual void convolve(const ConvolveArgs& args, const Batch& batch) = 0;
  virtual void delta_rule(const DeltaArgs& args, const Batch& batch) = 0;
};

}  // namespace turing
