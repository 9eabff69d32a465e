#pragma once

#include <map>
#include <memory>
#include <set>
#include <vector>

#include "base/platform.hpp"
#include "base/thread_pool.hpp"
#include "compute/cpu/packed_matrix.hpp"

namespace turing::cpu {

// Writes all of its panels.
void pack_in_parallel(ThreadPool& pool, const MatrixSource& source, std::byte* out);

// Where a back end's matrices lie: in a mapped file that has them packed already, or else in its own memory.
class WeightMemory {
 public:
  explicit WeightMemory(ThreadPool& pool) : pool_(pool) {}

  // From here on, `load` finds a matrix its place, but leaves it to `fill`.
  void defer_loading() { defers_loading_ = true; }
  std::unique_ptr<PackedMatrix> load(const MatrixSource& source);
  // Reads and packs a matrix, unless that has been done.
  void fill(const Matrix& matrix);

  // Fails if what has been read from a mapped file cannot be trusted.
  void check_mappings() const;

 private:
  struct Unfilled {
    MatrixSource source;
    std::byte* memory;
  };

  std::byte* take(size_t bytes);

  ThreadPool& pool_;
  bool defers_loading_ = false;
  std::map<const Matrix*, Unfilled> unfilled_;
  std::set<std::shared_ptr<const MappedFile>> mappings_;
  std::vector<VirtualMemory> slabs_;
  std::byte* next_ = nullptr;
  size_t left_ = 0;
};

}  // namespace turing::cpu
