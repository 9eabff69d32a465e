#pragma once

#include "base/atomic_file.hpp"
#include "convert/conversion.hpp"
#include "formats/gguf_writer.hpp"
#include "models/model.hpp"

namespace turing {

inline constexpr int64_t kQuantisationVersion = 2;

// A tensor's `rows` in the type that `use` has, or the nearest that GGUF has.
GgufTensor gguf_matrix(std::string name, const MatrixSource& rows, const Checkpoint& checkpoint,
                       const MatrixUse& use);

// Fails, naming the cause, if llama.cpp could not run the model from a GGUF file. Reads no weights.
void check_gguf_export(const Conversion& conversion);

// Writes the language model alone. Fails as that does before it writes anything.
void export_gguf(const Conversion& conversion, AtomicFile& file);

}  // namespace turing
