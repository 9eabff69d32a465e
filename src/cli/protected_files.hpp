#pragma once

#include <filesystem>
#include <set>
#include <vector>

#include "formats/checkpoint.hpp"

namespace turing::cli {

// What a command's output must not replace: the files of the weights, and `others`.
inline std::vector<std::filesystem::path> inputs_of(const Checkpoint& checkpoint,
                                                    std::set<std::filesystem::path> others) {
  for (const auto& [name, tensor] : checkpoint.tensors()) others.insert(tensor.stored.file->path());
  return {others.begin(), others.end()};
}

}  // namespace turing::cli
