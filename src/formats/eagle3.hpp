#pragma once

#include "formats/checkpoint.hpp"

// The folder of an EAGLE-3 head, in its authors' layout or in that of the speculators library.
namespace turing::eagle3 {

// What such a checkpoint's model_type becomes.
inline constexpr std::string_view kModelType = "eagle3";

// By its config.json as stored, whose model_type is that of its layer, if it has one.
bool is_head(const Settings& config);

// Gives both layouts the same settings. `tapped_layers` lists those whose inputs the head reads, if the file
// says, and `verifiers` the architectures that it was made for.
void adapt_settings(Settings& config);
// Its layer becomes model.layers.0.
void adapt_tensors(CheckpointContents& contents);

}  // namespace turing::eagle3
