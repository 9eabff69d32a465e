#pragma once

#include <optional>

#include "formats/gguf.hpp"

namespace turing {

// Ollama's own Gemma 3 and Qwen3-VL files have fields of their own, lack others, and hold the image encoder
// too. This leaves `model` as llama.cpp's converter would have written it, and gives the encoder, if there is
// one, as an mmproj file. Any other file stays as it is.
std::optional<Gguf> normalise_ollama_file(Gguf& model);

}  // namespace turing
