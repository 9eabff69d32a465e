#include "models/vision/tower.hpp"

#include <algorithm>

#include "base/half.hpp"

namespace turing {
namespace {

constexpr int kMaxPatch = 64;

std::array<double, 3> read_colours(const Settings& settings, std::string_view key, double least,
                                   double unchanged) {
  if (!settings.flag("processor.do_normalize", true)) return {unchanged, unchanged, unchanged};
  if (!settings.has(key)) return {0.5, 0.5, 0.5};
  const std::vector<double> values = settings.numbers(key);
  const auto is_usable = [&](double value) { return value >= least && value <= 1e3; };
  if (values.size() != 3 || !std::ranges::all_of(values, is_usable))
    settings.refuse(key, fmt::format("but must be three numbers from {} to 1000", least));
  return {values[0], values[1], values[2]};
}

}  // namespace

void read_tower_sizes(const Settings& settings, VisionTower& tower) {
  tower.width = settings.integer("vision_config.hidden_size", 1, kMaxWidth);
  tower.heads = settings.integer("vision_config.num_attention_heads", 1, kMaxHeads);
  if (tower.width % tower.heads != 0 || tower.width / tower.heads > kMaxHeadWidth) {
    settings.refuse("vision_config.num_attention_heads",
                    fmt::format("but must cut {} into equal heads of up to {}", tower.width, kMaxHeadWidth));
  }
  tower.patch = settings.integer("vision_config.patch_size", 1, kMaxPatch);
  settings.require("vision_config.num_channels", int64_t{3});

  const double rescale = settings.flag("processor.do_rescale", true)
                             ? settings.number("processor.rescale_factor", 0, 1e3, 1 / 255.0)
                             : 1;
  const auto means = read_colours(settings, "processor.image_mean", -1e3, 0);
  const auto deviations = read_colours(settings, "processor.image_std", 1e-6, 1);
  for (int colour = 0; colour < 3; ++colour) {
    tower.pixel_scale[colour] = rescale / deviations[colour];
    tower.pixel_offset[colour] = -means[colour] / deviations[colour];
  }
}

VisionInfo describe_tower(const VisionTower& tower) {
  constexpr int64_t kFloat = sizeof(float);
  const int64_t hidden = tower.layers.front().mlp.up.matrix->rows;
  const int64_t token_width = tower.projectors.front().linears.back().matrix->rows;
  VisionInfo info = tower.info;
  info.token_pixels = tower.patch * tower.merge;
  info.planes = static_cast<int>(tower.projectors.size());
  // A piece's activations, the back end's copy of a product's input, and a step's rows of tokens.
  const int64_t row_bytes = kFloat * (tower.patch_values() + 4 * tower.width + 2 * hidden + token_width);
  info.fixed_bytes = kPieceRows * (row_bytes + kFloat * (info.planes + 1) * token_width);
  info.long_piece_bytes = (tower.long_piece_rows(info.most_tokens) - kPieceRows) * row_bytes;
  // Every patch's residual row, key and value, and the result.
  info.token_bytes =
      int64_t{tower.group()} * tower.width * (kFloat + 2 * sizeof(Half)) + info.planes * token_width * kFloat;
  return info;
}

}  // namespace turing
