#include "runtime/early_reading.hpp"

#include <utility>

#include "base/platform.hpp"
#include "compute/cuda/direct_storage.hpp"

namespace turing {

bool gpu_may_read_directly() { return cuda::direct_storage() != cuda::DirectStorage::kNever; }

std::unique_ptr<ReadAhead> read_weights_ahead(const Checkpoint& checkpoint, const ModelInfo& info) {
  // With more than this in the cache, beside the copies that are made of it, later layers would push the
  // first ones out before their turn.
  int64_t room = available_memory();
  if (checkpoint.tensors().at(info.matrices.front().tensor).mapping == nullptr) room -= info.weight_bytes;

  std::vector<ReadAhead::Extent> extents;
  const Tensor* previous = nullptr;
  for (const MatrixUse& use : info.matrices) {
    const Tensor& tensor = checkpoint.tensors().at(use.tensor);
    if (std::exchange(previous, &tensor) == &tensor) continue;  // another part of a fused matrix
    const int64_t bytes = tensor.matrix().bytes();
    room -= bytes;
    if (room < 0) break;
    extents.push_back({tensor.stored.file, tensor.stored.offset, static_cast<uint64_t>(bytes)});
  }
  return std::make_unique<ReadAhead>(extents);
}

}  // namespace turing
