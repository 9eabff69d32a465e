#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "formats/readout.hpp"
#include "formats/settings.hpp"

// The files in which sentence-transformers says what follows a model's last layer.
namespace turing::sentence_transformers {

inline constexpr const char* kModules = "modules.json";
inline constexpr const char* kTextSettings = "sentence_bert_config.json";
inline constexpr const char* kModelSettings = "config_sentence_transformers.json";

// Whether a config.json's model sees a text whole, and so cannot generate.
bool is_encoder(const Settings& config);

// What the folder's modules need besides the files above, relative to it.
struct ModuleFiles {
  std::vector<std::string> settings;
  std::vector<std::string> weights;
};
ModuleFiles module_files(const std::filesystem::path& folder);

// Nothing for a model that generates. It opens no weights. A dense layer's `module` is its folder and
// ".linear".
std::optional<Readout> read_readout(const std::filesystem::path& folder, const Settings& config);

}  // namespace turing::sentence_transformers
