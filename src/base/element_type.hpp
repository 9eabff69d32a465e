#pragma once

#include <array>
#include <cstdint>
#include <string_view>

namespace turing {

// How a tensor's numbers are stored. See formats/blocks.hpp for the quantised types.
enum class ElementType : uint8_t {
  kF32,
  kF16,
  kBF16,
  // GGUF's
  kQ8_0,
  kQ5_0,
  kQ4_0,
  kQ6_K,
  kQ4_K,
  kQ4_1,
  kQ5_1,
  kQ2_K,
  kQ3_K,
  kQ5_K,
  kIQ4_NL,
  kIQ4_XS,
  kMXFP4,
  // Our own, which hold the numbers of AWQ, GPTQ and FP8 checkpoints
  kU4_G32,
  kU4_G128,
  kU8_G32,
  kF8_G64,
};

struct ElementInfo {
  ElementType type;
  std::string_view name;
  int block_size;  // numbers that are stored together
  int block_bytes;
};

inline constexpr std::array<ElementInfo, 20> kElementTypes{{
    {ElementType::kF32, "F32", 1, 4},           {ElementType::kF16, "F16", 1, 2},
    {ElementType::kBF16, "BF16", 1, 2},         {ElementType::kQ8_0, "Q8_0", 32, 34},
    {ElementType::kQ5_0, "Q5_0", 32, 22},       {ElementType::kQ4_0, "Q4_0", 32, 18},
    {ElementType::kQ6_K, "Q6_K", 256, 210},     {ElementType::kQ4_K, "Q4_K", 256, 144},
    {ElementType::kQ4_1, "Q4_1", 32, 20},       {ElementType::kQ5_1, "Q5_1", 32, 24},
    {ElementType::kQ2_K, "Q2_K", 256, 84},      {ElementType::kQ3_K, "Q3_K", 256, 110},
    {ElementType::kQ5_K, "Q5_K", 256, 176},     {ElementType::kIQ4_NL, "IQ4_NL", 32, 18},
    {ElementType::kIQ4_XS, "IQ4_XS", 256, 136}, {ElementType::kMXFP4, "MXFP4", 32, 17},
    {ElementType::kU4_G32, "U4_G32", 32, 19},   {ElementType::kU4_G128, "U4_G128", 128, 67},
    {ElementType::kU8_G32, "U8_G32", 32, 35},   {ElementType::kF8_G64, "F8_G64", 64, 68},
}};

constexpr const ElementInfo& info(ElementType type) { return kElementTypes[static_cast<int>(type)]; }

constexpr bool is_quantised(ElementType type) { return info(type).block_size > 1; }

// `count` is a whole number of blocks.
constexpr int64_t stored_bytes(ElementType type, int64_t count) {
  return count / info(type).block_size * info(type).block_bytes;
}

}  // namespace turing
