#pragma once

#include <string>

namespace turing {

// A picture or a PDF, still encoded.
struct ImageFile {
  std::string name;  // for errors: a field's path or a file's name
  std::string bytes;
  bool is_coarse = false;  // few tokens matter more than detail
};

}  // namespace turing
