#include "formats/decode.hpp"

#include <cstring>

#include "formats/blocks.hpp"

namespace turing {

void decode(ElementType type, const std::byte* stored, std::span<float> out) {
  with_block(type, [&]<class Block>() {
    const int size = std::is_class_v<Block> ? info(type).block_size : 1;
    for (size_t first = 0; first < out.size(); first += size, stored += sizeof(Block)) {
      Block block;
      std::memcpy(&block, stored, sizeof block);
      for (int i = 0; i < size; ++i) out[first + i] = number_at(block, i);
    }
  });
}

}  // namespace turing
