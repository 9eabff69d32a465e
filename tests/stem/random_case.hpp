#pragma once

#include <algorithm>
#include <cmath>
#include <random>
#include <vector>

#include "stem/stem.hpp"

namespace turing::stem {

inline void in_turn(int count, FunctionRef<void(int)> work) {
  for (int index = 0; index < count; ++index) work(index);
}

// A random stem and images. Its numbers are small and whole, so that the first layer is exact.
struct Case {
  // Of a random shape.
  Case(unsigned seed, bool bytes) : random(seed), bytes(bytes) {
    stem.stride = between(1, 9);
    stem.kernel = stem.stride + between(0, 9);
    stem.padding = between(0, (stem.kernel - 1) / 2);
    for (int& rank : stem.ranks) rank = between(1, 40);
    stem.width = between(2, 70);
    images = {nullptr, between(1, 2), stem.kernel + between(0, 9), stem.kernel + between(0, 30)};
    fill_arrays(seed % 2 == 0, seed % 3 != 0);
  }

  Case(const Stem& shape, const Images& size, bool bytes) : bytes(bytes), stem(shape), images(size) {
    fill_arrays(true, true);
  }

  void fill_arrays(bool mixes_colours, bool has_norm) {
    for (const int rank : stem.ranks) features += rank;
    images.pixels = fill(pixels, images.count * kPlanes * images.height * images.width, 40);
    if (mixes_colours) stem.colour = fill(colour, 9, 2);
    if (bytes) stem.gain = gain.data();
    stem.depthwise = make_layer(layers[0], stem.kernel * stem.kernel, features);
    stem.pointwise = make_layer(layers[1], features, stem.width);
    stem.bias = fill(bias, stem.width, 1000);
    if (!has_norm) return;
    stem.norm_weight = fill(norm_weight, stem.width, 3);
    stem.norm_bias = fill(norm_bias, stem.width, 3);
    stem.epsilon = 1;
  }

  struct Storage {
    std::vector<float> values, scales;
    std::vector<int8_t> groups;
  };

  int between(int least, int most) { return std::uniform_int_distribution(least, most)(random); }

  const float* fill(std::vector<float>& values, size_t count, int peak) {
    values.resize(count);
    for (float& value : values) value = between(-peak, peak);
    return values.data();
  }

  Layer make_layer(Storage& storage, int inputs, int outputs) {
    fill(storage.values, inputs * outputs, 127);
    if (!bytes) return {storage.values.data()};
    storage.groups.assign((inputs + 3) / 4 * outputs * 4, 99);  // what pads the last group must not count
    for (int i = 0; i < inputs * outputs; ++i)
      storage.groups[(i / outputs / 4 * outputs + i % outputs) * 4 + i / outputs % 4] = storage.values[i];
    return {storage.groups.data(), fill(storage.scales, outputs, 2)};
  }

  float plane_at(int64_t image, int plane, int y, int x) const {
    if (y < 0 || y >= images.height || x < 0 || x >= images.width) return 0;
    float value = 0;
    for (int c = 0; c < kPlanes; ++c) {
      const float share = stem.colour != nullptr ? colour[plane * kPlanes + c] : c == plane;
      value += share * pixels[((image * kPlanes + c) * images.height + y) * images.width + x];
    }
    return bytes ? std::clamp(std::nearbyint(value * gain[0]), -128.0F, 127.0F) : value;
  }

  std::vector<float> features_at(int64_t image, int top, int left) const {
    std::vector<float> sums(features);
    for (int plane = 0, first = 0; plane < kPlanes; first += stem.ranks[plane++]) {
      for (int tap = 0; tap < stem.kernel * stem.kernel; ++tap) {
        const float value = plane_at(image, plane, top + tap / stem.kernel, left + tap % stem.kernel);
        for (int f = first; f < first + stem.ranks[plane]; ++f)
          sums[f] += value * layers[0].values[tap * features + f];
      }
    }
    for (int f = 0; bytes && f < features; ++f) sums[f] *= layers[0].scales[f];
    return sums;
  }

  std::vector<double> token_of(const std::vector<float>& sums) const {
    float peak = 1e-20F;
    for (const float sum : sums) peak = std::max(peak, std::abs(sum));
    const float step = peak / 127;
    std::vector<double> token(stem.width);
    double mean = 0, variance = 0;
    for (int d = 0; d < stem.width; ++d) {
      for (int f = 0; f < features; ++f) {
        const double input =
            bytes ? std::nearbyint(sums[f] * (1 / step)) * step * layers[1].scales[d] : sums[f];
        token[d] += input * layers[1].values[f * stem.width + d];
      }
      token[d] += bias[d];
      mean += token[d] / stem.width;
    }
    for (const double value : token) variance += (value - mean) * (value - mean) / stem.width;
    for (int d = 0; stem.norm_weight != nullptr && d < stem.width; ++d)
      token[d] = (token[d] - mean) / std::sqrt(variance + stem.epsilon) * norm_weight[d] + norm_bias[d];
    return token;
  }

  std::vector<double> expected() const {
    std::vector<double> tokens;
    for (int64_t image = 0; image < images.count; ++image) {
      for (int top = -stem.padding; top + stem.kernel <= images.height + stem.padding; top += stem.stride) {
        for (int left = -stem.padding; left + stem.kernel <= images.width + stem.padding;
             left += stem.stride) {
          const std::vector<double> token = token_of(features_at(image, top, left));
          tokens.insert(tokens.end(), token.begin(), token.end());
        }
      }
    }
    return tokens;
  }

  std::mt19937 random;
  bool bytes;
  Stem stem;
  Images images{};
  int features = 0;
  std::vector<float> pixels, colour, gain{1.5F}, bias, norm_weight, norm_bias;
  Storage layers[2];
};

}  // namespace turing::stem
