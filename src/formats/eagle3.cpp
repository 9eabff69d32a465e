#include "formats/eagle3.hpp"

#include <algorithm>

#include "formats/latent_tensors.hpp"

namespace turing::eagle3 {
namespace {

constexpr int64_t kMaxLayer = 1 << 20;  // the head holds them to its model's

constexpr Spelling kParts[] = {{".midlayer.", ".layers.0."}, {".d2t$", ".d2t.weight"}};

}  // namespace

bool is_head(const Settings& config) {
  if (config.has("speculators_model_type")) return true;
  // A whole model that was trained with a head may keep that head's settings.
  if (config.integers("num_hidden_layers") != std::vector<int64_t>{1}) return false;
  const auto names_it = [](const std::string& name) { return name.find("Eagle3") != std::string::npos; };
  return config.has("draft_vocab_size") || config.is_null("draft_vocab_size") ||
         std::ranges::any_of(config.texts("architectures"), names_it);
}

void adapt_settings(Settings& config) {
  if (config.has("speculators_model_type")) {
    config.require("speculators_model_type", std::string(kModelType));
    config.rename_all("transformer_layer_config.", "");
    config.rename("speculators_config.verifier.architectures", "verifiers");
    config.assume("norm_before_residual", true);
  }
  config.require("eagle_config.use_aux_hidden_state", true);
  config.set("model_type", std::string(kModelType));

  // vLLM's list is of layers whose inputs are read, and SGLang's, in eagle_config, of those whose outputs
  // are.
  const std::string key = "eagle_aux_hidden_state_layer_ids";
  const bool names_outputs = !config.has(key);
  const std::string stored = names_outputs ? "eagle_config." + key : key;
  std::vector<int64_t> layers = config.integers(stored);
  for (int64_t& layer : layers) layer = std::min(layer, kMaxLayer) + (names_outputs ? 1 : 0);
  if (!layers.empty()) config.set("tapped_layers", layers, stored);
}

void adapt_tensors(CheckpointContents& contents) {
  contents.tensors.erase("model.t2d");  // which of the model's tokens it has, as d2t says too
  respell_tensors(contents, kParts);
  if (const auto offsets = contents.tensors.find("model.d2t.weight"); offsets != contents.tensors.end())
    read_integers_as_floats(offsets->second);
}

}  // namespace turing::eagle3
