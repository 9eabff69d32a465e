#include "compute/cpu/weight_memory.hpp"

#include <algorithm>
#include <utility>

#include "base/arithmetic.hpp"
#include "base/mapped_file.hpp"

namespace turing::cpu {
namespace {

// Matrices lie end to end in large slabs, so that small ones are on huge pages too.
constexpr size_t kSlabBytes = size_t{1} << 30;
// Long enough to keep the threads' page faults apart, and short enough that they follow the read-ahead.
constexpr size_t kRunBytes = 8 << 20;
constexpr uintptr_t kLineBytes = 64;

}  // namespace

void pack_in_parallel(ThreadPool& pool, const MatrixSource& source, std::byte* out) {
  const int panels = divide_up(source.rows, kPanelRows);
  const size_t each = panel_bytes(source.type, source.columns);
  const int runs =
      std::min(panels, round_up(static_cast<int>(divide_up(panels * each, kRunBytes)), pool.size()));
  pool.run(runs, [&](int run, int) {
    const int first = int64_t{panels} * run / runs, end = int64_t{panels} * (run + 1) / runs;
    pack_panels(source, first, end - first, out + first * each);
  });
}

std::unique_ptr<PackedMatrix> WeightMemory::load(const MatrixSource& source) {
  const bool is_mapped =
      source.mapping != nullptr && reinterpret_cast<uintptr_t>(source.panels) % kLineBytes == 0;
  std::byte* memory = is_mapped ? nullptr : take(packed_bytes(source.type, source.rows, source.columns));
  auto matrix = std::make_unique<PackedMatrix>(source.type, source.rows, source.columns,
                                               is_mapped ? source.panels : memory);
  unfilled_.erase(matrix.get());  // of a matrix that was dropped unused
  if (is_mapped) {
    mappings_.insert(source.mapping);
  } else {
    unfilled_.emplace(matrix.get(), Unfilled{source, memory});
  }
  if (!defers_loading_) fill(*matrix);
  return matrix;
}

void WeightMemory::fill(const Matrix& matrix) {
  const auto found = unfilled_.find(&matrix);
  if (found == unfilled_.end()) return;
  pack_in_parallel(pool_, found->second.source, found->second.memory);
  unfilled_.erase(found);
}

void WeightMemory::check_mappings() const {
  for (const auto& mapping : mappings_) mapping->check_intact();
}

std::byte* WeightMemory::take(size_t bytes) {
  if (bytes > left_) {
    left_ = std::max(bytes, kSlabBytes);
    next_ = slabs_.emplace_back(left_, VirtualMemory::Pages::kHuge).as<std::byte>();
  }
  left_ -= bytes;
  return std::exchange(next_, next_ + bytes);
}

}  // namespace turing::cpu
