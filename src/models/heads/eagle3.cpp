#include <algorithm>
#include <cmath>

#include "models/blocks/attention.hpp"
#include "models/blocks/mlp.hpp"
#include "models/heads/head.hpp"

namespace turing {
namespace {

constexpr size_t kMostTaps = 16;

// What a class's name and a model_type have in common: "Qwen3VLMoeForCausalLM" and "qwen3_vl_moe_text".
std::string stem_of(const std::string& name) {
  std::string stem = lower(name.substr(0, std::min(name.find("For"), name.find("_text"))));
  std::erase(stem, '_');
  return stem == "mistral" ? "llama" : stem;  // as GGUF files call it
}

void require_own_model(const Settings& settings, const Geometry& geometry, const ModelInfo& model) {
  if (!model.takes_taps) fail("a {} model has several residual streams, and it reads one", model.family);
  const std::vector<std::string> verifiers = settings.texts("verifiers");
  if (!verifiers.empty() && std::ranges::count(verifiers, stem_of(model.family), stem_of) == 0)
    fail("it was made for a {}, and the model is a {}", printable(verifiers.front()), model.family);
  if (const int width = settings.integer("target_hidden_size", 1, kMaxWidth, geometry.width);
      width != model.width)
    fail("it was made for a model of width {}, not {}", width, model.width);
  if (geometry.vocabulary != model.vocabulary)
    fail("it was made for a vocabulary of {} tokens, not {}", geometry.vocabulary, model.vocabulary);
}

std::vector<int> read_taps(const Settings& settings, int layers) {
  std::vector<int64_t> taps = settings.integers("tapped_layers");
  if (taps.empty()) taps = {2, layers / 2, layers - 3};
  if (taps.size() > kMostTaps) fail("it reads {} layers; the limit is {}", taps.size(), kMostTaps);
  std::ranges::sort(taps);  // they are gathered as the model runs
  for (size_t i = 0; i < taps.size(); ++i) {
    if (taps[i] < 0 || taps[i] > layers)
      fail("it reads what enters layer {}, and the model has {} layers", taps[i], layers);
    if (i > 0 && taps[i] == taps[i - 1])
      fail("it would read layer {} of the model's {} twice", taps[i], layers);
  }
  return {taps.begin(), taps.end()};
}

// d2t holds what each of the head's tokens is short of the model's.
std::vector<Token> read_tokens(Weights& weights, int count, int vocabulary) {
  if (!weights.has("model.d2t.weight") && count == vocabulary) return {};
  std::vector<Token> tokens;
  for (const float offset : weights.host_vector("model.d2t", count)) {
    const double token = static_cast<double>(tokens.size()) + offset;
    if (!(token >= 0 && token < vocabulary))
      fail("its d2t names token {}, outside the vocabulary of {}", token, vocabulary);
    tokens.push_back(static_cast<Token>(token));
  }
  return tokens;
}

// A head that stores neither table shares the model's.
Weights::Vocabulary bind_vocabulary(Weights& weights, const Geometry& geometry, int outputs,
                                    const ModelInfo& model, const Transformer* body) {
  Weights::Vocabulary vocabulary = body != nullptr ? body->vocabulary : Weights::Vocabulary{};
  const bool can_share = geometry.width == model.width;
  if (!can_share || weights.has("model.embed_tokens.weight")) {
    vocabulary.embedding =
        weights.table("model.embed_tokens", geometry.vocabulary, geometry.width, Sensitivity::kOrdinary);
  }
  if (!can_share || outputs != model.vocabulary || weights.has("lm_head.weight"))
    vocabulary.head = weights.linear("lm_head", {outputs, geometry.width, false, Sensitivity::kHead}).matrix;
  return vocabulary;
}

}  // namespace

// EAGLE-3 (Li et al., 2025): a Llama layer whose attention reads a token and a state side by side.
HeadParts build_eagle3_head(const Settings& settings, Weights& weights, const ModelInfo& model,
                            const Transformer* body) {
  settings.require("num_hidden_layers", int64_t{1});
  settings.require("norm_output", false);
  const Geometry geometry = read_geometry(settings);
  require_own_model(settings, geometry, model);
  const int width = geometry.width,
            outputs = settings.integer("draft_vocab_size", 1, model.vocabulary, model.vocabulary);
  const float epsilon = settings.number("rms_norm_eps", 0, 1, 1e-6);
  const std::string at = "model.layers.0.";
  const auto norm = [&](const std::string& module) { return weights.rms_norm(module, width, epsilon); };
  const auto linear = [&](const std::string& module, int rows, int columns) {
    return weights.linear(module, {rows, columns, weights.has(module + ".bias")});
  };

  HeadParts parts{.layer = {geometry},
                  .taps = read_taps(settings, model.layers),
                  .token_norm = norm(at + "input_layernorm"),
                  .state_norm = norm(at + "hidden_norm"),
                  .has_normed_residual = settings.flag("norm_before_residual", false),
                  .tokens = read_tokens(weights, outputs, model.vocabulary)};
  const int tapped = static_cast<int>(parts.taps.size()) * model.width;
  if (settings.flag("norm_before_fc", false))
    parts.tap_norm = weights.rms_norm("model.input_norm", tapped, epsilon);
  parts.fusion = linear("model.fc", width, tapped);

  const int queries = geometry.query_heads * geometry.head_width,
            keys = geometry.key_heads * geometry.head_width;
  parts.layer.add<Attention>({.norm_place = NormPlace::kNowhere,
                              .query = linear(at + "self_attn.q_proj", queries, 2 * width),
                              .key = linear(at + "self_attn.k_proj", keys, 2 * width),
                              .value = linear(at + "self_attn.v_proj", keys, 2 * width),
                              .output = linear(at + "self_attn.o_proj", width, queries),
                              .head_width = geometry.head_width,
                              .scale = 1 / std::sqrt(static_cast<float>(geometry.head_width)),
                              .rotaries = read_rope(settings, weights, geometry)});
  const int hidden = settings.integer("intermediate_size", 1, kMaxWidth);
  parts.layer.add<GatedMlp>({.norm = norm(at + "post_attention_layernorm"),
                             .gate = linear(at + "mlp.gate_proj", hidden, width),
                             .up = linear(at + "mlp.up_proj", hidden, width),
                             .down = linear(at + "mlp.down_proj", width, hidden),
                             .activation = read_activation(settings, "silu")});
  parts.layer.final_norm = norm("model.norm");
  parts.layer.vocabulary = bind_vocabulary(weights, geometry, outputs, model, body);
  return parts;
}

}  // namespace turing
