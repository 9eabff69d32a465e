#pragma once

#include <array>
#include <memory>

#include "base/thread_pool.hpp"
#include "compute/cuda/kernels/kernels.hpp"
#include "formats/matrix_source.hpp"

namespace turing::cuda {

struct TiledMatrix : Matrix {
  using Matrix::Matrix;
  DeviceMemory memory;
  Tiles tiles{};
};

inline const Tiles& tiles_of(const Matrix& matrix) { return static_cast<const TiledMatrix&>(matrix).tiles; }

// Fails if `flag`, the device's, was set by `repack`, and clears it.
void refuse_overflow(const Device& device, int* flag);

// Reads a piece of a matrix into one pinned buffer while the device fetches and repacks the other.
class Uploader {
 public:
  explicit Uploader(const Device& device, size_t piece_bytes = 16 << 20);

  // A failure may have left a copy on its way.
  ~Uploader() { cudaStreamSynchronize(device_.stream); }

  std::unique_ptr<TiledMatrix> upload(const MatrixSource& source);
  // The same in two parts, for many matrices in memory that is zero.
  void enqueue(const Tiles& tiles, const MatrixSource& source);
  void finish();

 private:
  struct Pinned {
    PinnedMemory data;
    Event fetched;
  };

  const Device& device_;
  size_t piece_bytes_;
  ThreadPool readers_;
  std::array<Pinned, 2> pinned_;
  size_t pieces_sent_ = 0;
  DeviceMemory piece_;
  DeviceMemory overflow_;
};

}  // namespace turing::cuda
