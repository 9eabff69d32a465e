#pragma once

#include "hub/ollama_store.hpp"
#include "runtime/model_files.hpp"

namespace turing {

// Sets the preset and the defaults of `files` from what Ollama keeps of a Modelfile.
void apply_modelfile(const hub::ollama::Layers& layers, ModelFiles& files);

}  // namespace turing
