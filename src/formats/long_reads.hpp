#pragma once

#include <vector>

#include "formats/matrix_source.hpp"

namespace turing {

// Packs a whole matrix from equal reads of about `read_bytes` or less, which a disk prefers to a panel at a
// time. `rows` is scratch, and grows to one read.
void pack_in_long_reads(const MatrixSource& source, size_t read_bytes, std::vector<std::byte>& rows,
                        std::byte* out);

}  // namespace turing
