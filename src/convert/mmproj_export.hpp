#pragma once

#include "base/atomic_file.hpp"
#include "convert/conversion.hpp"

// The second GGUF file of a model that reads images.
namespace turing {

// Fails, naming the setting, if llama.cpp would see a picture otherwise than we do. Reads no weights.
void check_mmproj_export(const Conversion& conversion);

// Fails as that does before it writes anything.
void export_mmproj(const Conversion& conversion, AtomicFile& file);

}  // namespace turing
