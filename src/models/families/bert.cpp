#include <cmath>

#include "models/blocks/attention.hpp"
#include "models/blocks/mlp.hpp"
#include "models/families/families.hpp"

namespace turing {
namespace {

constexpr int kMaxSegments = 1 << 10;

// Every token sees the whole text. BERT norms the sum after each block, so here the next block opens with
// that norm, in place, and the last is the final norm.
Transformer build_encoder(const Settings& settings, Weights& weights, int unused_positions) {
  Transformer transformer{.geometry = read_geometry(settings), .is_causal = false};
  const auto [tokens, positions, layers, width, query_heads, key_heads, head_width] = transformer.geometry;
  require_plain_heads(settings, transformer.geometry);
  settings.require("is_decoder", false);
  settings.require("position_embedding_type", std::string("absolute"));
  if (positions <= unused_positions) settings.refuse("max_position_embeddings", "which leaves no position");
  const int hidden = settings.integer("intermediate_size", 1, kMaxWidth);
  const int segments = settings.integer("type_vocab_size", 1, kMaxSegments, 2);
  const float epsilon = settings.number("layer_norm_epsilon", 0, 1, 1e-12);
  const Activation activation = read_activation(settings, "gelu");

  transformer.geometry.context -= unused_positions;
  transformer.vocabulary.embedding =
      weights.table("embeddings.word_embeddings", tokens, width, Sensitivity::kOrdinary);
  transformer.positions = weights.table("embeddings.position_embeddings", positions, width,
                                        Sensitivity::kAsStored, unused_positions);
  transformer.segments =
      weights.table("embeddings.token_type_embeddings", segments, width, Sensitivity::kAsStored);
  Norm norm = weights.layer_norm("embeddings.LayerNorm", width, epsilon);
  for (int layer = 0; layer < layers; ++layer) {
    const std::string at = fmt::format("encoder.layer.{}.", layer);
    const Sensitivity sensitivity = layer_sensitivity(layer, layers);
    transformer.add<Attention>({
        .norm = norm,
        .norm_place = NormPlace::kStream,
        .query = weights.linear(at + "attention.self.query", {width, width, true}),
        .key = weights.linear(at + "attention.self.key", {width, width, true}),
        .value = weights.linear(at + "attention.self.value", {width, width, true, sensitivity}),
        .output = weights.linear(at + "attention.output.dense", {width, width, true}),
        .head_width = head_width,
        .scale = 1 / std::sqrt(static_cast<float>(head_width)),
    });
    transformer.add<Mlp>({
        .norm = weights.layer_norm(at + "attention.output.LayerNorm", width, epsilon),
        .norm_place = NormPlace::kStream,
        .up = weights.linear(at + "intermediate.dense", {hidden, width, true}),
        .down = weights.linear(at + "output.dense", {width, hidden, true, sensitivity}),
        .activation = activation,
    });
    norm = weights.layer_norm(at + "output.LayerNorm", width, epsilon);
  }
  transformer.final_norm = norm;
  return transformer;
}

}  // namespace

Transformer build_bert(const Settings& settings, Weights& weights) {
  return build_encoder(settings, weights, 0);
}

// Its positions start after the padding token's id.
Transformer build_roberta(const Settings& settings, Weights& weights) {
  return build_encoder(settings, weights, settings.integer("pad_token_id", 0, kMaxContext, 1) + 1);
}

}  // namespace turing
