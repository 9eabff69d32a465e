#pragma once

#include <array>
#include <cstdint>
#include <string_view>

namespace turing {

// How a tensor's numbers are stored. The quantised types are GGUF's; see formats/blocks.hpp.
enum class ElementType : uint8_t { kF32, kF16, kBF16, kQ8_0, kQ5_0, kQ4_0, kQ6_K, kQ4_K };

struct ElementInfo {
  ElementType type;
  std::string_view name;
  int block_size;  // numbers that are stored together
  int block_bytes;
};

inline constexpr std::array<ElementInfo, 8> kElementTypes{{
    {ElementType::kF32, "F32", 1, 4},
    {ElementType::kF16, "F16", 1, 2},
    {ElementType::kBF16, "BF16", 1, 2},
    {ElementType::kQ8_0, "Q8_0", 32, 34},
    {ElementType::kQ5_0, "Q5_0", 32, 22},
    {ElementType::kQ4_0, "Q4_0", 32, 18},
    {ElementType::kQ6_K, "Q6_K", 256, 210},
    {ElementType::kQ4_K, "Q4_K", 256, 144},
}};

constexpr const ElementInfo& info(ElementType type) { return kElementTypes[static_cast<int>(type)]; }

constexpr bool is_quantised(ElementType type) { return info(type).block_size > 1; }

// `count` is a whole number of blocks.
constexpr int64_t stored_bytes(ElementType type, int64_t count) {
  return count / info(type).block_size * info(type).block_bytes;
}

}  // namespace turing
