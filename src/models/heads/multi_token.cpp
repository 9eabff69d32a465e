#include <algorithm>

#include "models/families/families.hpp"
#include "models/heads/head.hpp"

namespace turing {
namespace {

struct HeadFamily {
  std::string_view model_type;
  BuildFamily* build_layer;
  float norm_offset;
};

constexpr HeadFamily kHeadFamilies[] = {
    {"deepseek_v3", build_deepseek_v3, 0},      {"glm5_next", build_glm5_next_without_streams, 0},
    {"qwen3_5_moe_text", build_qwen3_5_moe, 1}, {"qwen3_5_text", build_qwen3_5, 1},
    {"qwen3_next", build_qwen3_next, 1},
};

// Under which a family binds a head's layer, which always attends.
Settings with_one_layer(Settings settings, bool is_dense) {
  using Names = std::vector<std::string>;
  settings.set("num_hidden_layers", int64_t{1});
  settings.set("layer_types", Names{"full_attention"});
  settings.set("indexer_types", Names{"full"});
  settings.set("mlp_layer_types", Names{is_dense ? "dense" : "sparse"});
  settings.set("first_k_dense_replace", int64_t{is_dense ? 1 : 0});
  settings.set("decoder_sparse_step", int64_t{1});
  settings.set("mlp_only_layers", is_dense ? std::vector<int64_t>{0} : std::vector<int64_t>());
  return settings;
}

}  // namespace

// DeepSeek-V3's module, which other families took over. As in SGLang, its states have passed a final norm.
HeadParts build_multi_token_head(const Settings& settings, Weights& weights, const ModelInfo& model,
                                 const Transformer* body) {
  const HeadFamily* family = std::ranges::find(kHeadFamilies, model.family, &HeadFamily::model_type);
  if (family == std::end(kHeadFamilies)) fail("the head of a {} model is not supported", model.family);
  weights.borrow(body != nullptr ? body->vocabulary : Weights::Vocabulary{});
  const bool is_dense = weights.has("model.layers.0.mlp.up_proj.weight");
  Transformer layer = family->build_layer(with_one_layer(settings, is_dense), weights);

  const float epsilon = layer.final_norm.epsilon;
  return {.layer = std::move(layer),
          .taps = {model.layers},
          .tap_norm = body != nullptr ? body->final_norm : Norm{},
          .token_norm = weights.rms_norm("model.enorm", model.width, epsilon, family->norm_offset),
          .state_norm = weights.rms_norm("model.hnorm", model.width, epsilon, family->norm_offset),
          .join = weights.linear("model.eh_proj", {model.width, 2 * model.width, false, Sensitivity::kHead}),
          .feeds_back_normed = true};
}

}  // namespace turing
