#pragma once

#include <filesystem>
#include <string>

#include "base/text.hpp"

namespace turing::cli {

// The last part of a path or of a hub id.
inline std::string short_name(const std::filesystem::path& model) {
  return printable((absolute(model) / "").lexically_normal().parent_path().filename().string());
}

}  // namespace turing::cli
