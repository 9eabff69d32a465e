#pragma once

#include <vector>

#include "models/families/families.hpp"

namespace turing {

// What the families that descend from Llama vary.
struct LlamaVariant {
  Geometry geometry;
  bool query_key_value_bias = false;
  bool output_bias = false;
  bool mlp_bias = false;
  bool head_norms = false;   // RMSNorm on each query and key head
  std::vector<int> windows;  // one for each layer, or none
};

Transformer build_llama_variant(const Settings& settings, Weights& weights, const LlamaVariant& variant);

}  // namespace turing
