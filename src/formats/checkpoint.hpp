#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/token.hpp"

namespace turing {

class Metadata;

// What a model's makers ask of decoding; absent where they are silent.
struct GenerationSettings {
  std::optional<float> temperature;  // 0 when they turn sampling off
  std::optional<int> top_k;
  std::optional<float> top_p;
  std::optional<float> min_p;
  std::optional<float> repetition_penalty;
  std::vector<Token> end_tokens;
};

// A model's settings and tensors under one set of names, whichever format holds them.
class Checkpoint {
 public:
  virtual ~Checkpoint() = default;

  // The format and its element types, for people: "GGUF v3, Q4_K 71% Q6_K 29%".
  virtual std::string describe() const = 0;
  virtual GenerationSettings generation_settings() const = 0;
  // Null for a Hugging Face folder, whose vocabulary is in files of its own.
  virtual const Metadata* gguf_metadata() const = 0;
};

// Opens a GGUF file or a Hugging Face folder. With a `quant` such as "Q4_K_M", matrices are quantised
// as they are read.
std::unique_ptr<Checkpoint> open_checkpoint(const std::filesystem::path& path, std::string_view quant = "");

}  // namespace turing
