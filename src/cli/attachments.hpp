#pragma once

#include <string>
#include <vector>

#include "base/image_file.hpp"
#include "models/model.hpp"
#include "runtime/preset.hpp"

// Pictures and PDFs that a user names.
namespace turing::cli {

// Files or pipes. One that cannot be an image fails here, where no model is needed.
std::vector<ImageFile> read_images(const std::vector<std::string>& paths);

// One path as it is, or any number as a shell takes them, which is how terminals write a dropped file.
std::vector<std::string> paths_in(const std::string& line);

void require_vision(const ModelInfo& info, const Preset& preset);

}  // namespace turing::cli
