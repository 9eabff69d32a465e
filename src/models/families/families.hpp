#pragma once

#include <string_view>

#include "models/transformer.hpp"

namespace turing {

// A family reads its settings and binds its weights. It runs twice: to check them, then to load them.
using BuildFamily = Transformer(const Settings& settings, Weights& weights);

BuildFamily build_bert;
BuildFamily build_deepseek_v3;
BuildFamily build_deepseek_v4;
BuildFamily build_gemma2;
BuildFamily build_gemma3;
BuildFamily build_glm5_next;
BuildFamily build_glm5_next_without_streams;  // as its multi-token head's layer is
BuildFamily build_gpt2;
BuildFamily build_gpt_oss;
BuildFamily build_granite;
BuildFamily build_granite_moe;
BuildFamily build_llama;
BuildFamily build_mistral;
BuildFamily build_mixtral;
BuildFamily build_opt;
BuildFamily build_phi3;
BuildFamily build_qwen2;
BuildFamily build_qwen3;
BuildFamily build_qwen3_5;
BuildFamily build_qwen3_5_moe;
BuildFamily build_qwen3_moe;
BuildFamily build_qwen3_next;
BuildFamily build_qwen3_vl;
BuildFamily build_qwen3_vl_moe;
BuildFamily build_roberta;
BuildFamily build_smollm3;

struct Family {
  std::string_view model_type;
  BuildFamily* build;
};

inline constexpr Family kFamilies[] = {
    // In the order of the alphabet.
    {"bert", build_bert},
    {"deepseek_v3", build_deepseek_v3},
    {"deepseek_v4", build_deepseek_v4},
    {"gemma2", build_gemma2},
    {"gemma3_text", build_gemma3},
    {"glm5_next", build_glm5_next},
    {"gpt2", build_gpt2},
    {"gpt_oss", build_gpt_oss},
    {"granite", build_granite},
    {"granitemoe", build_granite_moe},
    {"llama", build_llama},
    {"mistral", build_mistral},
    {"mixtral", build_mixtral},
    {"opt", build_opt},
    {"phi3", build_phi3},
    {"qwen2", build_qwen2},
    {"qwen3", build_qwen3},
    {"qwen3_5_moe_text", build_qwen3_5_moe},
    {"qwen3_5_text", build_qwen3_5},
    {"qwen3_moe", build_qwen3_moe},
    {"qwen3_next", build_qwen3_next},
    {"qwen3_vl_moe_text", build_qwen3_vl_moe},
    {"qwen3_vl_text", build_qwen3_vl},
    {"roberta", build_roberta},
    {"smollm3", build_smollm3},
    {"xlm-roberta", build_roberta},
};

// What is put before a language model of the sizes `text`.
using BuildVision = VisionTower(const Settings& settings, Weights& weights, const Geometry& text);

BuildVision build_gemma3_vision, build_idefics3_vision, build_qwen3_vl_vision;

struct VisionFamily {
  std::string_view name;
  BuildVision* build;
};

inline constexpr VisionFamily kVisionFamilies[] = {
    {"gemma3", build_gemma3_vision},
    {"idefics3", build_idefics3_vision},
    {"qwen3_vl", build_qwen3_vl_vision},
};

}  // namespace turing
