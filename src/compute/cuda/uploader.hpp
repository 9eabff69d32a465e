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

// Reads a piece of a matrix into one pinned buffer while the device fetches and repacks the other.
class Uploader {
 public:
  explicit Uploader(const Device& device, size_t piece_bytes = 16 << 20);

  std::unique_ptr<TiledMatrix> upload(const MatrixSource& source);

 private:
  struct Pinned {
    Owned<std::byte*, cudaFreeHost> data;
    Event fetched;
  };

  const Device& device_;
  size_t piece_bytes_;
  ThreadPool readers_;
  std::array<Pinned, 2> pinned_;
  DeviceMemory piece_;
  DeviceMemory overflow_;
};

}  // namespace turing::cuda
