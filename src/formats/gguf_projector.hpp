#pragma once

#include <string>

#include "formats/checkpoint.hpp"
#include "formats/gguf.hpp"

// GGUF keeps a model's image encoder and projector in a second file, its mmproj.
namespace turing {

bool is_projector(const Metadata& fields);

// Whether its architecture and vocabulary are those of a model that reads images.
bool takes_projector(const Metadata& model);

// Gives a model that was read from GGUF the settings and tensors that hugging_face_vision.hpp describes.
// Fails on an unknown type, or a projector that was made for another kind or size of model.
void add_projector(CheckpointContents& model, const Gguf& projector);

// Leaves the language model. `obstacle` is why, for whoever sends it an image.
void drop_vision(CheckpointContents& model, std::string obstacle);

}  // namespace turing
