#pragma once

#include "support/tiny_model.hpp"

namespace turing {

// A Qwen3.5 of those sizes, whose odd layers attend and whose even layers recur, with slow decays.
GgufWriter tiny_hybrid_gguf(const TinyModel& model);

}  // namespace turing
