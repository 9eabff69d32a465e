#pragma once

#include <optional>

#include "formats/gguf.hpp"

namespace turing {

// Ollama's own files of Gemma 3, Qwen3-VL, the Qwen hybrids and gpt-oss have names of their own, lack some
// fields, and hold any image encoder too. This leaves `model` as llama.cpp's converter would have written it,
// and gives the encoder, if there is one, as an mmproj file. Any other file stays as it is.
std::optional<Gguf> normalise_ollama_file(Gguf& model);

}  // namespace turing
