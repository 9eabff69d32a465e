#pragma once

#include <vector>

#include "formats/settings.hpp"

namespace turing {

// Each rotary pair's axis: the pairs take turns among them, until the rows and the columns have had their
// shares. It removes the settings that it reads, which `read_rope` would refuse.
std::vector<int> read_interleaved_axes(Settings& settings, int pairs, std::vector<int64_t> usual_shares);

}  // namespace turing
