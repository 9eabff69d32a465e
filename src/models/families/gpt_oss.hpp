#pragma once

#include "formats/settings.hpp"

namespace turing {

// Adds transformers' defaults where they differ from Llama's.
Settings with_gpt_oss_defaults(Settings settings);

}  // namespace turing
