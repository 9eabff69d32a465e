#pragma once

#include <filesystem>
#include <string>
#include <string_view>

#include "hub/documents.hpp"

// Which mmproj file belongs to which GGUF model, by their names alone.
namespace turing::hub {

bool is_projector_name(std::string_view path);

// A file's folder, or the one above if that is named only for a type, as a repository's "Q8_0" is.
std::filesystem::path home_of(const std::filesystem::path& path);

struct ProjectorChoice {
  std::string path;   // empty if none is the model's for certain
  std::string doubt;  // then, one that could be another model's just as well
};

// `model` is the path of its first part in `listing`. docs/downloads.md has the rule.
ProjectorChoice choose_projector(const Listing& listing, const std::string& model);

}  // namespace turing::hub
