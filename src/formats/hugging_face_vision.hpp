#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <utility>

#include "formats/settings.hpp"
#include "formats/tensor.hpp"

// A model that also reads images is its language model, under the usual names, and more:
// - the setting `vision_family` (idefics3, gemma3 or qwen3_vl), those under `vision_config.`, and the image
//   processor's under `processor.`;
// - the tensors of the encoder and the projector, under `vision.`. A patch embedding is a matrix
//   [width, 3 * patch * patch], and a table of positions is one long vector.
namespace turing {

// Whether a config.json of this model_type describes such a model.
bool wraps_language_model(std::string_view model_type);
// Changes nothing for a model of text alone.
void read_vision_settings(Settings& config, const std::filesystem::path& folder);

bool is_vision_tensor(std::string_view stored_name);
// With its common name; absent for one that is never used.
std::optional<std::pair<std::string, Tensor>> vision_tensor(StoredTensor stored);

// One matrix for a still image, from the [width, 3, frames, patch * patch] filters of a video's.
Tensor sum_of_frames(StoredTensor stored, int frames);

}  // namespace turing
