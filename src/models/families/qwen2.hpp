#pragma once

#include <vector>

#include "formats/settings.hpp"

namespace turing {

// When windows are on, the first max_window_layers layers are the ones without.
std::vector<int> read_qwen_windows(const Settings& settings, int layers);

}  // namespace turing
