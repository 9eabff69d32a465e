#include "support/random_weights.hpp"

#include <random>

namespace turing {

std::vector<float> random_floats(size_t count, uint32_t seed, float magnitude) {
  std::mt19937 random(seed);
  std::uniform_real_distribution<float> uniform(-magnitude, magnitude);
  std::vector<float> values(count);
  for (float& value : values) value = uniform(random);
  return values;
}

}  // namespace turing
