#pragma once

#include <string>
#include <vector>

#include "base/atomic_file.hpp"
#include "base/function_ref.hpp"
#include "formats/matrix_source.hpp"
#include "formats/metadata.hpp"
#include "formats/stored_tensor.hpp"

namespace turing {

struct GgufTensor {
  std::string name;
  Shape shape;
  MatrixSource rows;  // of a type that GGUF has; a vector is one column
  // When set, the tensor is `shape[0]` matrices like `rows`, each of which is made only when its turn comes.
  std::function<MatrixSource(int index)> stacked;

  int matrices() const { return stacked ? static_cast<int>(shape[0]) : 1; }
  int64_t bytes() const { return matrices() * rows.bytes(); }
};

bool gguf_has_type(ElementType type);

GgufTensor gguf_vector(std::string name, std::vector<float> values);

// A GGUF file without tensors.
std::string format_gguf_fields(const Metadata& fields);

// Numbers in `fields` are written in 32 bits where they fit. Only a few rows for each thread are in memory
// at a time, and each source is dropped once it is written.
void write_gguf(AtomicFile& file, const Metadata& fields, std::vector<GgufTensor> tensors, int threads,
                FunctionRef<void(double share_done)> on_progress);

}  // namespace turing
