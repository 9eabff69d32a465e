#pragma once

#include <span>

#include "formats/readers.hpp"

// How DeepSeek's and GLM's families see their tensors, whichever format holds them.
namespace turing {

// Replaces each of `parts` in turn, in every name that has it. A part that ends in "$" must end the name.
void respell_tensors(CheckpointContents& contents, std::span<const Spelling> parts);

// Each kv_b_proj becomes v_b_proj, with its heads' maps to values, and k_b_proj, with the transposes of their
// maps to keys. Blocks cannot be transposed, so the latter are F32 where the former are quantised.
// Biases by position, and tables of experts, become vectors of floats.
void reshape_latent_tensors(CheckpointContents& contents);

// For a vector of 32- or 64-bit integers; any other tensor stays as it is.
void read_integers_as_floats(Tensor& tensor);

// Gives the folder of one of these families the common names. Before quantised modules are joined.
void respell_latent_folder(CheckpointContents& contents);

inline constexpr std::string_view kGlmImageObstacle = "Turing runs only GLM's language model";

}  // namespace turing
