#include <cmath>

#include "models/blocks/latent_attention.hpp"
#include "models/blocks/rope.hpp"
#include "models/families/deepseek.hpp"

namespace turing {
namespace {

constexpr float kLatentEpsilon = 1e-6F;  // whatever rms_norm_eps is

// What a scaled RoPE multiplies whole scores by, besides what it does to their turned part.
float sharpening(const Settings& settings) {
  if (settings.text("rope_parameters.rope_type", "default") == "default") return 1;
  const double weight = settings.number("rope_parameters.mscale_all_dim", 0, 1e6, 0);
  if (weight == 0) return 1;
  const double root =
      1 + 0.1 * weight * std::log(std::max(1.0, settings.number("rope_parameters.factor", 1e-6, 1e6)));
  return static_cast<float>(root * root);
}

}  // namespace

// Latent attention, and after a few dense layers, experts that are chosen from the best groups.
Transformer build_deepseek_v3(const Settings& settings, Weights& weights) {
  settings.require("moe_layer_freq", int64_t{1});
  if (settings.text("rope_parameters.rope_type", "") == "longrope")
    settings.refuse("rope_parameters.rope_type");
  const float epsilon = settings.number("rms_norm_eps", 0, 1, 1e-6);
  const LatentSpec latent = read_latent(settings, kLatentEpsilon);
  const Geometry geometry = read_shared_geometry(settings, latent.rank + latent.turned_width);
  const Rotaries rotaries = read_rope(settings, weights, geometry, latent.turned_width);
  const bool interleaves = !settings.is_null("rope_interleave") && settings.flag("rope_interleave", true);
  const MixtureSpec mixture = read_grouped_mixture(settings, 8, 4);
  const int dense_layers = settings.integer("first_k_dense_replace", 0, kMaxLayers, 3);
  const FeedForwardBinder feed_forward(settings, weights, geometry, epsilon);

  Transformer transformer{geometry};
  transformer.geometry.context = rotaries.context;
  transformer.vocabulary = weights.vocabulary("model.embed_tokens", "lm_head", geometry.vocabulary,
                                              geometry.width, settings.flag("tie_word_embeddings", false));
  for (int layer = 0; layer < geometry.layers; ++layer) {
    const std::string at = fmt::format("model.layers.{}.", layer);
    LatentAttention::Parts attention =
        bind_latent_attention(weights, at + "self_attn", latent, geometry.width,
                              weights.rms_norm(at + "input_layernorm", geometry.width, epsilon));
    attention.turning = {rotaries.within_trained, interleaves};
    attention.scale *= sharpening(settings);
    transformer.add<LatentAttention>(attention);
    transformer.blocks.push_back(layer < dense_layers ? feed_forward.dense(layer, mixture.gating)
                                                      : feed_forward.routed(layer, mixture));
  }
  transformer.final_norm = weights.rms_norm("model.norm", geometry.width, epsilon);
  return transformer;
}

}  // namespace turing
