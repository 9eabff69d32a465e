#include "compute/cpu/packed_matrix.hpp"

#include <algorithm>

#include "base/arithmetic.hpp"

namespace turing::cpu {

size_t PackedMatrix::size_of(const MatrixSource& source) {
  return packed_bytes(source.type, source.rows, source.columns);
}

PackedMatrix::PackedMatrix(ElementType type, int rows, int columns, const std::byte* packed)
    : Matrix(type, rows, columns),
      panels(divide_up(rows, kPanelRows)),
      panel_bytes(turing::panel_bytes(type, columns)),
      memory_(packed) {}

PackedMatrix::PackedMatrix(const MatrixSource& source, std::byte* memory, ThreadPool& pool)
    : PackedMatrix(source.type, source.rows, source.columns, memory) {
  // Long runs keep each thread's reads sequential and its page faults apart from the others'.
  const int tasks = std::min(panels, pool.size());
  pool.run(tasks, [&](int task, int) {
    const int first = int64_t{panels} * task / tasks, end = int64_t{panels} * (task + 1) / tasks;
    pack_panels(source, first, end - first, memory + first * panel_bytes);
  });
}

}  // namespace turing::cpu
