#pragma once

#include <vector>

#include "formats/gguf_names.hpp"
#include "formats/gguf_writer.hpp"
#include "models/model.hpp"

namespace turing {

inline constexpr double kAny = 1e300;  // the bound of a setting whose range the family has checked

// Fails, naming it, for a family that is not written as GGUF.
const gguf_names::Architecture& gguf_architecture(const Settings& settings);

// The fields that say what a config.json and a generation_config.json do. Fails, naming the setting, if
// llama.cpp would compute something else from them.
Metadata gguf_setting_fields(const Checkpoint& checkpoint, const ModelInfo& info);

// The RoPE scalings that GGUF stores as tensors.
std::vector<GgufTensor> gguf_rope_tensors(Settings settings, const ModelInfo& info);

}  // namespace turing
