#pragma once

#include <cstdint>
#include <string>

#include "models/model.hpp"

namespace turing {

// Two engines' pages can stand for each other if their stamps differ at most in the name.
struct ModelStamp {
  std::string name;     // for messages
  std::string weights;  // a digest of the settings, of each matrix's type and middle row, and of the vectors
  std::string modes;    // those that change what the cache holds, in words
};

// `info` is of the model as loaded, and `context` is its engine's.
ModelStamp stamp_model(const Checkpoint& checkpoint, const ModelInfo& info, int context, std::string name);

// Of the name, the type and the middle row of every matrix of the text model, as it is loaded.
std::string digest_matrices(const Checkpoint& checkpoint, const ModelInfo& info);

std::string spell_digest(uint64_t digest);

}  // namespace turing
