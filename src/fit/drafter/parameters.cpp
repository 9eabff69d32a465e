#include "fit/drafter/parameters.hpp"

#include <algorithm>
#include <cmath>

namespace turing::drafter {

void Dense::update(float rate, float decay, Algebra& algebra) {
  constexpr float kMeanKept = 0.9F, kSquareKept = 0.98F, kLeast = 1e-12F;
  const auto steps = static_cast<float>(++steps_);
  const float size = rate * std::sqrt(1 - std::pow(kSquareKept, steps)) / (1 - std::pow(kMeanKept, steps));
  const float kept = 1 - rate * decay;
  algebra.for_each(values.count(), [&](int row) {
    float *value = values[row].data(), *mean = mean_[row].data(), *square = square_[row].data();
    const float *slope = gradient[row].data(), own_size = size, own_kept = kept;
    for (int i = 0, count = values.width(); i < count; ++i) {
      mean[i] = kMeanKept * mean[i] + (1 - kMeanKept) * slope[i];
      square[i] = kSquareKept * square[i] + (1 - kSquareKept) * (slope[i] * slope[i] + kLeast);
      value[i] = own_kept * value[i] - own_size * mean[i] / std::sqrt(square[i]);
    }
  });
}

void Sparse::use(std::span<const int> rows) {
  used_rows.assign(rows.begin(), rows.end());
  used.resize(static_cast<int>(rows.size()), values.width());
  gradient.resize(used.count(), used.width());
  for (int index = 0; index < used.count(); ++index)
    std::ranges::copy(values[rows[index]], used[index].begin());
}

void Sparse::update(float rate) {
  for (int index = 0; index < used.count(); ++index) {
    const int row = used_rows[index];
    squares_[row] += dot(gradient[index], gradient[index]) / static_cast<float>(values.width());
    add_scaled(values[row], -rate / std::sqrt(squares_[row]), gradient[index]);
  }
}

}  // namespace turing::drafter
