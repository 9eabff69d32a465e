#pragma once

#include <cstddef>
#include <string_view>

// GGUF types that no kernel reads. Published Q4_0, Q5_0 and Q4_K files keep a few sensitive matrices in them,
// and those are loaded as F16.
namespace turing {

struct RareType {
  std::string_view name;
  int block_size;
  int block_bytes;
  void (*decode_block)(const std::byte* stored, float* out);
};

// Null for any other name.
const RareType* rare_type_named(std::string_view name);

}  // namespace turing
