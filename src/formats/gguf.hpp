#pragma once

#include <filesystem>

#include "formats/metadata.hpp"
#include "formats/stored_tensor.hpp"

namespace turing {

struct Gguf {
  uint32_t version = 0;
  Metadata metadata;
  TensorTable tensors;  // empty in a file that holds only a vocabulary
};

// Reads a file's header, and those of the other parts when it is the first of a split model.
Gguf read_gguf(const std::filesystem::path& path);

Metadata read_gguf_fields(const File& file);

}  // namespace turing
