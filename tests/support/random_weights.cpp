#include "support/random_weights.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <memory>
#include <random>

#include "formats/blocks.hpp"

namespace turing {

std::vector<float> random_floats(size_t count, uint32_t seed, float magnitude) {
  std::mt19937 random(seed);
  std::uniform_real_distribution<float> uniform(-magnitude, magnitude);
  std::vector<float> values(count);
  for (float& value : values) value = uniform(random);
  return values;
}

MatrixSource random_matrix(ElementType type, int rows, int columns, uint32_t seed) {
  const int64_t row_bytes = stored_bytes(type, columns);
  auto bytes = std::make_shared<std::vector<std::byte>>(rows * row_bytes);
  std::mt19937 random(seed);
  for (std::byte& byte : *bytes) byte = static_cast<std::byte>(random());

  // Random bytes are valid codes; only the floats among them need taming.
  std::byte* block = bytes->data();
  const auto put = [&](size_t offset, auto value) { std::memcpy(block + offset, &value, sizeof value); };
  for (const float value :
       random_floats(bytes->size() / info(type).block_bytes, seed, 2 / std::sqrt(columns))) {
    switch (type) {
      case ElementType::kF32: put(0, value); break;
      case ElementType::kF16: put(0, to_half(value)); break;
      case ElementType::kBF16: put(0, to_bfloat(value)); break;
      case ElementType::kQ8_0: put(0, to_half(value / 64)); break;
      case ElementType::kQ5_0: put(0, to_half(value / 8)); break;
      case ElementType::kQ4_0: put(0, to_half(value / 4)); break;
      case ElementType::kQ6_K: put(offsetof(BlockQ6_K, scale), to_half(value / 1024)); break;
      case ElementType::kQ4_K:
        put(offsetof(BlockQ4_K, scale), to_half(value / 256));
        put(offsetof(BlockQ4_K, min_scale), to_half(value / 32));
        break;
    }
    block += info(type).block_bytes;
  }
  return {type, rows, columns, [bytes, row_bytes](int first, int count, std::byte* out) {
            std::copy_n(bytes->data() + first * row_bytes, count * row_bytes, out);
          }};
}

}  // namespace turing
