#pragma once

#include "base/atomic_file.hpp"
#include "convert/conversion.hpp"

namespace turing {

// The file gives the same bits as the checkpoint, and depends only on it.
void write_tgate(const Conversion& conversion, AtomicFile& file);

}  // namespace turing
