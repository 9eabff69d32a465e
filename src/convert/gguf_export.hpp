#pragma once

#include "base/atomic_file.hpp"
#include "convert/conversion.hpp"

namespace turing {

// Fails, naming the cause, if llama.cpp could not run the model from a GGUF file. Reads no weights.
void check_gguf_export(const Conversion& conversion);

// Fails as that does before it writes anything.
void export_gguf(const Conversion& conversion, AtomicFile& file);

}  // namespace turing
