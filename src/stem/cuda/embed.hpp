#pragma once

#include <cstddef>

#include "stem/stem.hpp"

// The stem on the calling thread's current NVIDIA GPU. What CUDA refuses is thrown as std::runtime_error.
namespace turing::stem {

struct Gpu {
  int multiprocessors;
  size_t shared_bytes;  // for one block
  bool overlaps_kernels;
};

// Needed once for each GPU, which must be the current one.
Gpu open_gpu(int index);

struct Stream {
  void* handle;  // a cudaStream_t
  // Called at most once, for bytes that are aligned to 16. Only later work of the stream may use them again.
  FunctionRef<void*(size_t bytes)> allocate;
};

// Like `embed`, with every array in the GPU's memory. It only enqueues, so a graph can capture it. A token's
// bits do not depend on the rest of the batch.
void embed_on_gpu(float* tokens, const Images& images, const Stem& stem, const Gpu& gpu,
                  const Stream& stream);

}  // namespace turing::stem
