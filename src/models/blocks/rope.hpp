#pragma once

#include "models/geometry.hpp"
#include "models/weights.hpp"

namespace turing {

// Rotary position embedding, after any scaling. LongRoPE turns more slowly in a context that is longer than
// the one it was first trained for. The context that is served decides, never a sequence's length, so that
// a key stays as it was cached.
struct Rotaries {
  Rotary for_context(int served) const { return served > trained_context ? beyond_trained : within_trained; }

  Rotary within_trained;
  Rotary beyond_trained;
  int trained_context = kMaxContext;
  int context = 0;  // the model's, which YaRN may extend
};

// Turns the first `turned_width` features of each head.
Rotaries read_rope(const Settings& settings, Weights& weights, const Geometry& geometry, int turned_width);

// Turns whole heads.
Rotaries read_rope(const Settings& settings, Weights& weights, const Geometry& geometry);

}  // namespace turing
