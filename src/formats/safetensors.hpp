#pragma once

#include <filesystem>

#include "formats/stored_tensor.hpp"

namespace turing {

struct Safetensors {
  std::map<std::string, std::string, std::less<>> metadata;
  TensorTable tensors;
};

Safetensors read_safetensors_file(const std::shared_ptr<const File>& file);

TensorTable read_safetensors(const std::filesystem::path& path);

// The tensors of every shard that a model.safetensors.index.json names.
TensorTable read_safetensors_shards(const std::filesystem::path& index_path);

}  // namespace turing
