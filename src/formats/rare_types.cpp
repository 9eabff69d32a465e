#include "formats/rare_types.hpp"

#include <algorithm>
#include <cstring>

#include "formats/blocks.hpp"

namespace turing {
namespace {

// Each is a common block with a few bytes put in at `at`. This parts the two.
template <class Common, class Extra>
Common take_out(const std::byte* stored, size_t at, Extra& extra) {
  Common common;
  auto* bytes = reinterpret_cast<std::byte*>(&common);
  std::memcpy(bytes, stored, at);
  std::memcpy(&extra, stored + at, sizeof extra);
  std::memcpy(bytes + at, stored + at + sizeof extra, sizeof common - at);
  return common;
}

// number = scale * code + offset
template <class Common>
void decode_with_offset(const std::byte* stored, float* out) {
  Half offset;
  const auto block = take_out<Common>(stored, sizeof(Half), offset);
  for (int i = 0; i < 32; ++i) out[i] = to_float(block.scale) * block.code(i) + to_float(offset);
}

// Q4_K with a fifth bit for each code.
void decode_q5_k(const std::byte* stored, float* out) {
  uint8_t high_bits[32];
  const auto block = take_out<BlockQ4_K>(stored, offsetof(BlockQ4_K, nibbles), high_bits);
  for (int i = 0; i < 256; ++i) {
    const int part = i / 32, code = block.code(i) | (high_bits[i % 32] >> part & 1) << 4;
    out[i] = to_float(block.scale) * block.part_scale(part) * code -
             to_float(block.min_scale) * block.part_min(part);
  }
}

constexpr RareType kRareTypes[] = {
    {"Q4_1", 32, 20, decode_with_offset<BlockQ4_0>},
    {"Q5_1", 32, 24, decode_with_offset<BlockQ5_0>},
    {"Q5_K", 256, 176, decode_q5_k},
};

}  // namespace

const RareType* rare_type_named(std::string_view name) {
  const RareType* found = std::ranges::find(kRareTypes, name, &RareType::name);
  return found == std::end(kRareTypes) ? nullptr : found;
}

}  // namespace turing
