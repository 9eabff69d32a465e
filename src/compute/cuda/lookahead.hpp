#pragma once

#include <algorithm>
#include <unordered_map>

#include "base/arithmetic.hpp"
#include "compute/cuda/kernels/kernels.hpp"

namespace turing::cuda {

// In decoding, attention leaves the memory idle for longer than the product after it needs to load its own
// weights. This learns which matrix comes next, so that its start can be called into the cache meanwhile.
class Lookahead {
 public:
  explicit Lookahead(const Device& device)
      : most_bytes_(std::min(device.cache_bytes / 3 / 1024, 16 << 10) << 10) {}

  // For every narrow product, in order. The matrices must last as long as steps are taken.
  std::span<const std::byte> after(const Tiles& tiles, bool follows_attention) {
    if (unknown_ != nullptr) {
      const size_t bytes = tile_bytes(tiles.type) * tiles.chunks * divide_up(tiles.rows, kTileRows);
      *unknown_ = {static_cast<const std::byte*>(tiles.data), std::min(bytes, most_bytes_)};
    }
    unknown_ = follows_attention ? &next_[tiles.data] : nullptr;
    return follows_attention ? *unknown_ : std::span<const std::byte>();
  }

 private:
  size_t most_bytes_;
  std::unordered_map<const void*, std::span<const std::byte>> next_;
  std::span<const std::byte>* unknown_ = nullptr;  // the entry that the next product fills
};

}  // namespace turing::cuda
