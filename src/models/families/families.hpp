#pragma once

#include <string_view>

#include "models/transformer.hpp"

namespace turing {

// A family reads its settings and binds its weights. It runs twice: to check them, then to load them.
using BuildFamily = Transformer(const Settings& settings, Weights& weights);

BuildFamily build_bert, build_gpt2, build_llama, build_mistral, build_qwen2, build_qwen3, build_roberta;

struct Family {
  std::string_view model_type;
  BuildFamily* build;
};

inline constexpr Family kFamilies[] = {
    {"bert", build_bert},       {"gpt2", build_gpt2},           {"llama", build_llama},
    {"mistral", build_mistral}, {"qwen2", build_qwen2},         {"qwen3", build_qwen3},
    {"roberta", build_roberta}, {"xlm-roberta", build_roberta},
};

}  // namespace turing
