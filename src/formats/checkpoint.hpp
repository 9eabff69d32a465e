#pragma once

#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/token.hpp"
#include "formats/metadata.hpp"
#include "formats/modes.hpp"
#include "formats/quant_mix.hpp"
#include "formats/readout.hpp"
#include "formats/settings.hpp"
#include "formats/tensor.hpp"

namespace turing {

struct Fitted;
// By kind. Each is read and checked when it is called for, so its damage harms only those who use it.
using FittedReaders = std::map<std::string, std::function<Fitted()>, std::less<>>;

// What a model's makers ask of decoding; absent where they are silent.
struct GenerationSettings {
  std::optional<float> temperature;  // 0 when they turn sampling off
  std::optional<int> top_k;
  std::optional<float> top_p;
  std::optional<float> min_p;
  std::optional<float> repetition_penalty;
  std::vector<Token> end_tokens;
};

using Tensors = std::map<std::string, Tensor, std::less<>>;

// What a format's reader hands over. Settings and tensors go by the names that transformers gives them.
struct CheckpointContents {
  std::string format;
  Settings settings;
  Tensors tensors;
  GenerationSettings generation;
  std::optional<Readout> readout;
  std::optional<Metadata> gguf_metadata;
  NamedFiles text_files;
  std::string image_obstacle;
  // Gives those of the model's multi-token head, named as in formats/multi_token_head.hpp; empty without one.
  // It is put off because it may throw, and a bad head must not stop its model.
  std::function<Tensors()> read_head;
  FittedReaders fitted;
};

// Whether a tensor's common name is that of one in an image encoder or its projector.
inline bool is_vision_name(std::string_view name) { return name.starts_with("vision."); }

// A model's settings and tensors under one set of names, whichever format holds them.
class Checkpoint {
 public:
  Checkpoint(CheckpointContents contents, const QuantMix* mix) : contents_(std::move(contents)), mix_(mix) {}

  // The format and its element types, for people: "GGUF v3, Q4_K 71% Q6_K 29%".
  std::string describe() const;
  GenerationSettings generation_settings() const { return contents_.generation; }
  // Absent for a model that generates.
  const std::optional<Readout>& readout() const { return contents_.readout; }
  // Null unless the vocabulary is GGUF's.
  const Metadata* gguf_metadata() const;
  // The tokenizer's files that a .tgate holds; empty for other formats.
  const NamedFiles& text_files() const { return contents_.text_files; }
  // Likewise, what was fitted to its weights.
  const FittedReaders& fitted() const { return contents_.fitted; }
  void set_fitted(const std::string& kind, std::function<Fitted()> read) {
    contents_.fitted[kind] = std::move(read);
  }
  // Of the models that are described or loaded from it afterwards, which fail on one that they cannot take.
  const Modes& modes() const { return modes_; }
  void set_modes(Modes modes) { modes_ = std::move(modes); }

  const Settings& settings() const { return contents_.settings; }
  const Tensors& tensors() const { return contents_.tensors; }
  // Null when weights run as stored.
  const QuantMix* quant_mix() const { return mix_; }
  void set_importance(const std::string& tensor, std::vector<float> importance) {
    contents_.tensors.at(tensor).importance = std::move(importance);
  }

  bool has_multi_token_head() const { return contents_.read_head != nullptr; }
  // Its tensors, with the model's settings.
  Checkpoint multi_token_head() const {
    return {{.format = contents_.format, .settings = settings(), .tensors = contents_.read_head()}, mix_};
  }

  // Gives a GGUF model the image encoder of an mmproj file. Fails unless that is made for such a model.
  void add_projector(const std::filesystem::path& mmproj);
  // Leaves the language model. `obstacle` is why, for whoever sends it an image.
  void drop_vision(std::string obstacle);
  // Why a model that is made to read images cannot; usually empty.
  const std::string& image_obstacle() const { return contents_.image_obstacle; }

 private:
  CheckpointContents contents_;
  const QuantMix* mix_;
  Modes modes_;
};

// Opens a GGUF file, a .tgate or a Hugging Face folder. With a `quant` such as "Q4_K_M", matrices are
// quantised as they are read.
std::unique_ptr<Checkpoint> open_checkpoint(const std::filesystem::path& path, std::string_view quant = "");

}  // namespace turing
