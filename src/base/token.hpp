#pragma once

#include <cstdint>

namespace turing {

using Token = int32_t;

}  // namespace turing
