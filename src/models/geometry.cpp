#include "models/geometry.hpp"

namespace turing {

Geometry read_geometry(const Settings& settings, std::optional<int> default_head_width) {
  Geometry geometry{.vocabulary = settings.integer("vocab_size", 1, kMaxVocabulary),
                    .context = settings.integer("max_position_embeddings", 1, kMaxContext),
                    .layers = settings.integer("num_hidden_layers", 1, kMaxLayers),
                    .width = settings.integer("hidden_size", 1, kMaxWidth),
                    .query_heads = settings.integer("num_attention_heads", 1, kMaxHeads)};
  const int heads = geometry.query_heads;
  geometry.key_heads = settings.integer("num_key_value_heads", 1, heads, heads);
  if (heads % geometry.key_heads != 0)
    settings.refuse("num_key_value_heads", fmt::format("which does not divide the {} query heads", heads));
  if (!settings.has("head_dim") && !default_head_width && geometry.width % heads != 0)
    settings.refuse("num_attention_heads",
                    fmt::format("which does not divide the width, {}", geometry.width));
  geometry.head_width =
      settings.integer("head_dim", 1, kMaxHeadWidth, default_head_width.value_or(geometry.width / heads));
  return geometry;
}

void require_plain_heads(const Settings& settings, const Geometry& geometry) {
  settings.require("num_key_value_heads", int64_t{geometry.query_heads});
  if (geometry.query_heads * geometry.head_width != geometry.width)
    settings.refuse("head_dim", "but the heads must fill the width");
}

}  // namespace turing
