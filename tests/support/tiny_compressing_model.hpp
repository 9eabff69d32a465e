#pragma once

#include "support/gguf_writer.hpp"

namespace turing {

// A DeepSeek-V4 in Q4_0 with no tokenizer. It has a layer of short chunks and one of long ones.
GgufWriter tiny_compressing_gguf();

}  // namespace turing
