#include "fit/transfer/observed.hpp"

#include <algorithm>
#include <cmath>

#include "base/error.hpp"

namespace turing::transfer {

void Observed::append(std::span<const float> features) {
  const size_t start = numbers.size();
  numbers.resize(start + features.size());
  std::ranges::transform(features, &numbers[start],
                         [](float x) { return to_half(std::clamp(x, -kMaxHalf, kMaxHalf)); });
}

void Observed::centre(int rows) {
  const size_t columns = mean.size();
  std::vector<double> sums(columns), squares(columns);
  for (int row = 0; row < rows; ++row) {
    for (size_t column = 0; column < columns; ++column) {
      const double x = to_float(numbers[row * columns + column]);
      sums[column] += x;
      squares[column] += x * x;
    }
  }
  variance.resize(columns);
  for (size_t column = 0; column < columns; ++column) {
    if (!std::isfinite(squares[column])) fail("the keys or values are not finite on this text");
    const double own = sums[column] / rows;
    mean[column] = static_cast<float>(own);
    variance[column] = static_cast<float>(std::max(squares[column] / rows - own * own, 0.0));
  }
}

void Observed::read(View to, int first, int step) const {
  const size_t columns = mean.size();
  for (int row = 0; row < to.count; ++row) {
    const Half* from = &numbers[(first + row * step) * columns];
    float* own = to.row(row);
    for (size_t column = 0; column < columns; ++column)
      own[column] = (to_float(from[column]) - mean[column]) * scale[column];
  }
}

Observed sample_features(std::span<const Observed* const> parts, int step) {
  Observed sample;
  std::vector<std::pair<const Observed*, int>> features;
  for (int index = 0; const Observed* part : parts) {
    for (int column = 0; column < part->width(); ++column) {
      if (index++ % step != 0) continue;
      features.emplace_back(part, column);
      sample.mean.push_back(part->mean[column]);
      sample.scale.push_back(part->scale[column]);
    }
  }
  const size_t rows = parts[0]->numbers.size() / parts[0]->width();
  sample.numbers.reserve(rows * features.size());
  for (size_t row = 0; row < rows; ++row) {
    for (const auto& [part, column] : features)
      sample.numbers.push_back(part->numbers[row * part->width() + column]);
  }
  return sample;
}

}  // namespace turing::transfer
