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

// Here and below, `axes` has each pair's axis, or is empty for heads that are turned by position alone.
Rotary make_rotary(Weights& weights, std::span<const float> frequencies, std::span<const int> axes,
                   float scale = 1);

// Turns the first `turned_width` features of each head.
Rotaries read_rope(const Settings& settings, Weights& weights, const Geometry& geometry, int turned_width,
                   std::span<const int> axes = {});

// Turns whole heads.
Rotaries read_rope(const Settings& settings, Weights& weights, const Geometry& geometry,
                   std::span<const int> axes = {});

}  // namespace turing
