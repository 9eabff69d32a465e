#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "hub/documents.hpp"
#include "hub/name.hpp"

// Telling a repository's GGUF models apart, before they are downloaded.
namespace turing::hub {

inline constexpr std::string_view kDefaultGgufType = "Q4_K_M";

struct GgufModel {
  std::string stem;                // the path in capitals, without part number and extension
  std::string type;                // "Q4_K_M"; empty when the name does not say
  std::vector<std::string> parts;  // in order, listed or not
};

// A name in capitals, less its extension and its part number.
struct GgufName {
  std::string type;                // the last run of words such as Q4, K and M
  std::vector<std::string> words;  // those outside such runs
};

GgufName split_gguf_name(std::string_view name);

// Leaves out vision projectors and importance matrices.
std::vector<GgufModel> gguf_models(const Listing& listing);

bool is_runnable(const GgufModel& model);

// Fails if the file's first bytes name an unsupported architecture.
void expect_known_architecture(const std::filesystem::path& file, std::string_view origin);

// Those that `tag` names, by file name or else by type.
std::vector<const GgufModel*> match_tag(std::span<const GgufModel> models, std::string_view tag);

// The shortest tag that names `model` alone.
std::string tag_of(std::span<const GgufModel> models, const GgufModel& model);

// The one runnable model that `name` means, with or without a tag; else fails, saying what there is.
const GgufModel& choose_gguf(std::span<const GgufModel> models, const ModelName& name);

}  // namespace turing::hub
