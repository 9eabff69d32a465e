#pragma once

#include <vector>

#include "compute/rig.hpp"

namespace turing {

// The outputs of a prompt and of lone rows, over coded pages and chosen ones.
std::vector<float> attend_to_compact_pages(Rig& rig);

}  // namespace turing
