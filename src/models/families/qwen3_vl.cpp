#include "models/families/qwen3_vl.hpp"

#include <algorithm>
#include <cmath>

#include "models/families/llama.hpp"
#include "models/families/qwen3_moe.hpp"

namespace turing {
namespace {

constexpr float kEpsilon = 1e-6F;
constexpr int kMaxTablePositions = 1 << 14;
constexpr int kMaxTileTokens = 1 << 16;

// A checkpoint may leave out whatever equals transformers' default.
Settings with_qwen3_vl_defaults(Settings settings) {
  settings.rename("vision_config.num_heads", "vision_config.num_attention_heads");
  settings.rename("vision_config.depth", "vision_config.num_hidden_layers");
  settings.rename("vision_config.in_channels", "vision_config.num_channels");
  const std::pair<std::string, int64_t> sizes[] = {
      {"hidden_size", 1152},     {"num_attention_heads", 16}, {"patch_size", 16},
      {"num_hidden_layers", 27}, {"intermediate_size", 4304}, {"num_position_embeddings", 2304},
  };
  for (const auto& [key, size] : sizes) settings.assume("vision_config." + key, size);
  settings.assume("vision_config.deepstack_visual_indexes", std::vector<int64_t>{8, 16, 24});
  // Qwen3.5 has the same encoder, but reads only its last layer.
  if (settings.text("model_type").starts_with("qwen3_5"))
    settings.set("vision_config.deepstack_visual_indexes", std::nullopt);
  // The processor's class has CLIP's. Without its file, take the published models' halves.
  if (!settings.keys_under("processor.").empty()) {
    settings.assume("processor.image_mean", std::vector{0.48145466, 0.4578275, 0.40821073});
    settings.assume("processor.image_std", std::vector{0.26862954, 0.26130258, 0.27577711});
  }
  return settings;
}

// Rounding a thin picture's sides up to whole tokens can take it past the processor's least and most pixels.
int read_most_tokens(const Settings& settings, int token_pixels) {
  const auto tokens = [&](std::string_view key, int fallback) {
    return settings.integer(key, 1, INT32_MAX, fallback) / (token_pixels * token_pixels);
  };
  const int least = std::min(tokens("processor.size.shortest_edge", 56 * 56), kMaxTileTokens);
  return std::clamp(tokens("processor.size.longest_edge", 28 * 28 * 1280),
                    std::min(2 * least + 256, kMaxTileTokens), kMaxTileTokens);
}

// Half of each head's pairs turn with a patch's row, and half with its column.
Rotary read_rotary(const Settings& settings, Weights& weights, int head_width) {
  if (head_width % 4 != 0) fail("vision heads of width {} cannot be rotated along two axes", head_width);
  const double theta = settings.number("vision_config.rope_parameters.rope_theta", 1, 1e15, 10000);
  const int half = head_width / 4;
  std::vector<float> frequencies;
  std::vector<int> axes;
  for (int pair = 0; pair < 2 * half; ++pair) {
    frequencies.push_back(std::pow(theta, -static_cast<double>(pair % half) / half));
    axes.push_back(1 + pair / half);
  }
  return make_rotary(weights, frequencies, axes);
}

VisionTower::Layer bind_layer(Weights& weights, const std::string& at, int width, int hidden,
                              Activation activation) {
  const auto spec = [](int outputs, int inputs) {
    return LinearSpec{outputs, inputs, true, Sensitivity::kVision};
  };
  const Norm norm = weights.layer_norm(at + "norm1", width, kEpsilon);
  const std::vector<Linear> qkv = weights.fused_linears(at + "attn.qkv", std::vector(3, spec(width, width)));
  return {.norm = norm,
          .query = qkv[0],
          .key = qkv[1],
          .value = qkv[2],
          .output = weights.linear(at + "attn.proj", spec(width, width)),
          .mlp = {.norm = weights.layer_norm(at + "norm2", width, kEpsilon),
                  .up = weights.linear(at + "mlp.linear_fc1", spec(hidden, width)),
                  .down = weights.linear(at + "mlp.linear_fc2", spec(width, hidden)),
                  .activation = activation}};
}

// The last layer's merger norms each patch, and those of earlier layers each square.
void bind_mergers(const Settings& settings, Weights& weights, const Geometry& text, VisionTower& tower) {
  const int layers = static_cast<int>(tower.layers.size()), merged = tower.group() * tower.width;
  const auto linears = [&](const std::string& at) {
    return std::vector{weights.linear(at + "linear_fc1", {merged, merged, true, Sensitivity::kVision}),
                       weights.linear(at + "linear_fc2", {text.width, merged, true, Sensitivity::kVision})};
  };
  tower.projectors.push_back({.after_layers = layers,
                              .patch_norm = weights.layer_norm("vision.merger.norm", tower.width, kEpsilon),
                              .linears = linears("vision.merger.")});
  const char* const key = "vision_config.deepstack_visual_indexes";
  const std::vector<int64_t> taps = settings.integers(key);
  if (std::ssize(taps) >= text.layers)
    settings.refuse(key, "but the language model has too few layers for them");
  for (size_t index = 0; index < taps.size(); ++index) {
    if (taps[index] <= (index == 0 ? -1 : taps[index - 1]) || taps[index] >= layers)
      settings.refuse(key, "but must be ascending layers of the encoder");
    const std::string at = fmt::format("vision.deepstack_merger_list.{}.", index);
    tower.projectors.push_back({.after_layers = static_cast<int>(taps[index]) + 1,
                                .token_norm = weights.layer_norm(at + "norm", merged, kEpsilon),
                                .linears = linears(at)});
  }
}

// Qwen3, whose heads are turned along three axes.
Transformer assemble_qwen3_vl(Settings settings, Weights& weights, bool has_experts) {
  settings.assume("rope_parameters.rope_theta", 5e5);
  const Geometry geometry = read_geometry(settings, has_experts ? std::nullopt : std::optional(128));
  const std::vector<int> axes = read_interleaved_axes(settings, geometry.head_width / 2, {24, 20, 20});
  const bool attention_bias = settings.flag("attention_bias", false);
  LlamaVariant variant{.geometry = geometry,
                       .query_key_value_bias = attention_bias,
                       .output_bias = attention_bias,
                       .head_norms = true};
  variant.rotaries.assign(geometry.layers, read_rope(settings, weights, geometry, axes));
  if (has_experts) variant.mixtures = read_qwen_mixtures(settings, geometry.layers, true);
  return build_llama_variant(settings, weights, variant);
}

}  // namespace

std::vector<int> read_interleaved_axes(Settings& settings, int pairs, std::vector<int64_t> usual_shares) {
  const std::string key = "rope_parameters.mrope_section";
  settings.require("rope_parameters.mrope_interleaved", true);
  const std::vector<int64_t> shares = settings.has(key) ? settings.integers(key) : std::move(usual_shares);
  if (shares.size() != kAxes) settings.refuse(key, "but must be three numbers");
  for (const std::string& read : {key, std::string("rope_parameters.mrope_interleaved")})
    settings.set(read, std::nullopt);
  std::vector<int> axes(pairs);
  for (int pair = 0; pair < pairs; ++pair)
    axes[pair] = pair / kAxes < shares[pair % kAxes] ? pair % kAxes : 0;
  return axes;
}

Transformer build_qwen3_vl(const Settings& settings, Weights& weights) {
  return assemble_qwen3_vl(settings, weights, false);
}

Transformer build_qwen3_vl_moe(const Settings& settings, Weights& weights) {
  return assemble_qwen3_vl(settings, weights, true);
}

// Takes a picture whole, at about its own size.
VisionTower build_qwen3_vl_vision(const Settings& stated, Weights& weights, const Geometry& text) {
  const Settings settings = with_qwen3_vl_defaults(stated);
  VisionTower tower{};
  read_tower_sizes(settings, tower);
  tower.merge = settings.integer("vision_config.spatial_merge_size", 1, kMaxMerge, 2);
  tower.info.most_tokens = read_most_tokens(settings, tower.patch * tower.merge);
  tower.info.spatial_positions = true;
  const int layers = settings.integer("vision_config.num_hidden_layers", 1, kMaxLayers);
  const int hidden = settings.integer("vision_config.intermediate_size", 1, kMaxWidth);
  const int entries = settings.integer("vision_config.num_position_embeddings", 1, kMaxTablePositions);
  const Activation activation = read_activation(settings, "gelu_pytorch_tanh", "vision_config.hidden_act");

  tower.stem = weights.linear("vision.patch_embed.proj",
                              {tower.width, tower.patch_values(), true, Sensitivity::kAsStored});
  tower.position_side = static_cast<int>(std::sqrt(entries));
  tower.positions = weights.host_vector("vision.pos_embed", int64_t{entries} * tower.width);
  tower.rotary = read_rotary(settings, weights, tower.width / tower.heads);
  for (int layer = 0; layer < layers; ++layer) {
    const std::string at = fmt::format("vision.blocks.{}.", layer);
    tower.layers.push_back(bind_layer(weights, at, tower.width, hidden, activation));
  }
  bind_mergers(settings, weights, text, tower);
  return tower;
}

}  // namespace turing
