#pragma once

#include "runtime/model_files.hpp"

namespace turing {

// The layers in which Ollama keeps a Modelfile, from a manifest or from a .tgate that was made of one. They
// go by their names among a .tgate's text files.
NamedFiles find_modelfile(const std::filesystem::path& located, const Checkpoint& checkpoint);

// Sets the preset and the defaults of `files` from its `modelfile`.
void apply_modelfile(ModelFiles& files);

// Whether it has a system prompt, messages or parameters.
bool has_preset(const NamedFiles& modelfile);

}  // namespace turing
