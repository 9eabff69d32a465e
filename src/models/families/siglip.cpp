// The SigLIP encoder, and the two projectors that are put on it.
#include <cmath>

#include "models/families/families.hpp"

namespace turing {
namespace {

constexpr int kMaxImageSize = 1 << 12;
constexpr int kMaxPatchesASide = 1 << 7;

// A checkpoint may leave out whatever equals transformers' default.
Settings with_tower_defaults(Settings settings, int64_t width, int64_t heads, int64_t patch) {
  const std::pair<std::string, int64_t> sizes[] = {
      {"hidden_size", width},    {"num_attention_heads", heads}, {"patch_size", patch},
      {"num_hidden_layers", 12}, {"intermediate_size", 3072},    {"image_size", 224},
  };
  for (const auto& [key, size] : sizes) settings.assume("vision_config." + key, size);
  return settings;
}

float read_epsilon(const Settings& settings) {
  return settings.number("vision_config.layer_norm_eps", 0, 1, 1e-6);
}

// Ends in a projector that has only the encoder's last norm.
VisionTower build_siglip(const Settings& settings, Weights& weights) {
  VisionTower tower{};
  read_tower_sizes(settings, tower);
  const int width = tower.width, size = settings.integer("vision_config.image_size", 1, kMaxImageSize);
  const int side = size / tower.patch;  // pixels beyond the last whole patch are not read
  if (side < 1 || side > kMaxPatchesASide) {
    settings.refuse("vision_config.image_size",
                    fmt::format("but must hold from 1 to {} patches", kMaxPatchesASide));
  }
  const int layers = settings.integer("vision_config.num_hidden_layers", 1, kMaxLayers);
  const int hidden = settings.integer("vision_config.intermediate_size", 1, kMaxWidth);
  const float epsilon = read_epsilon(settings);
  const Activation activation = read_activation(settings, "gelu_pytorch_tanh", "vision_config.hidden_act");

  tower.info.tile_pixels = size;
  tower.stem = weights.linear("vision.embeddings.patch_embedding",
                              {width, tower.patch_values(), true, Sensitivity::kAsStored});
  tower.position_side = side;
  tower.fixed_positions = weights.constant(
      weights.host_vector("vision.embeddings.position_embedding", int64_t{side} * side * width));
  for (int layer = 0; layer < layers; ++layer) {
    const std::string at = fmt::format("vision.encoder.layers.{}.", layer);
    const auto linear = [&](const char* module, int outputs, int inputs) {
      return weights.linear(at + module, {outputs, inputs, true, Sensitivity::kVision});
    };
    tower.layers.push_back({
        .norm = weights.layer_norm(at + "layer_norm1", width, epsilon),
        .query = linear("self_attn.q_proj", width, width),
        .key = linear("self_attn.k_proj", width, width),
        .value = linear("self_attn.v_proj", width, width),
        .output = linear("self_attn.out_proj", width, width),
        .mlp = {.norm = weights.layer_norm(at + "layer_norm2", width, epsilon),
                .up = linear("mlp.fc1", hidden, width),
                .down = linear("mlp.fc2", width, hidden),
                .activation = activation},
    });
  }
  tower.projectors.push_back({layers, weights.layer_norm("vision.post_layernorm", width, epsilon)});
  return tower;
}

// `key` is the setting that the number follows from.
void set_merge(VisionTower& tower, int merge, const Settings& settings, std::string_view key) {
  if (merge < 1 || merge > kMaxMerge || tower.position_side % merge != 0)
    settings.refuse(key, fmt::format("which does not suit {0} by {0} patches", tower.position_side));
  tower.merge = merge;
  tower.info.most_tokens = tower.position_side * tower.position_side / tower.group();
}

}  // namespace

// Lays each square of patches end to end, and multiplies.
VisionTower build_idefics3_vision(const Settings& stated, Weights& weights, const Geometry& text) {
  const Settings settings = with_tower_defaults(stated, 1152, 16, 32);
  VisionTower tower = build_siglip(settings, weights);
  set_merge(tower, settings.integer("scale_factor", 1, kMaxMerge, 2), settings, "scale_factor");
  tower.projectors[0].linears = {
      weights.linear("vision.modality_projection.proj",
                     {text.width, tower.group() * tower.width, false, Sensitivity::kVision})};
  return tower;
}

// Averages each square, norms it and multiplies. In the language model, a tile's tokens all see each other.
VisionTower build_gemma3_vision(const Settings& stated, Weights& weights, const Geometry& text) {
  const Settings settings = with_tower_defaults(stated, 768, 12, 16);
  VisionTower tower = build_siglip(settings, weights);
  const int tokens = settings.integer("mm_tokens_per_image", 1, kMaxTokensInOneStep, 256);
  set_merge(tower, tower.position_side / static_cast<int>(std::sqrt(tokens)), settings,
            "mm_tokens_per_image");
  if (tower.info.most_tokens != tokens)
    settings.refuse("mm_tokens_per_image", "which is no square of patches");
  tower.info.sees_both_ways = true;
  VisionTower::Projector& projector = tower.projectors[0];
  projector.averages = true;
  projector.token_norm = weights.rms_norm("vision.mm_soft_emb_norm", tower.width, read_epsilon(settings), 1);
  projector.linears = {
      weights.linear("vision.mm_input_projection", {text.width, tower.width, false, Sensitivity::kVision})};
  return tower;
}

}  // namespace turing
