#pragma once

#include "compute/reference/reference_backend.hpp"
#include "formats/checkpoint.hpp"
#include "models/logits.hpp"

namespace turing::fuzz {

// The smallest that the model takes, unless even that would be slow.
inline void encode_tile(Model& model) {
  const VisionInfo& vision = model.info().vision.value();
  const int side = std::max(vision.tile_pixels, vision.token_pixels);
  if (side > 32) return;
  const Bitmap tile{side, side, std::vector<uint8_t>(size_t{3} * side * side, 100)};
  model.image_encoder()->begin(tile);
  model.image_encoder()->advance(INT64_MAX);
  model.image_encoder()->take();
}

// Whatever opens and loads must also run.
inline std::unique_ptr<Checkpoint> run_model(const std::filesystem::path& path,
                                             const std::filesystem::path& mmproj = {}) {
  auto checkpoint = open_checkpoint(path);
  if (!mmproj.empty()) checkpoint->add_projector(mmproj);
  checkpoint->describe();
  const auto backend = make_reference_backend();
  const auto model = load_model(*checkpoint, *backend);
  run_prompts(*model, *backend, {{0, 0}}, 2);
  if (model->info().vision) encode_tile(*model);
  return checkpoint;
}

}  // namespace turing::fuzz
