#include "fit/drafter/subspace.hpp"

#include <algorithm>
#include <cmath>

#include "fit/drafter/dice.hpp"

namespace turing::drafter {
namespace {

constexpr int kRounds = 16;
constexpr float kLeastShare = 1e-9F;  // of a direction's square, that is more than rounding left

// Gram and Schmidt's way, under the covariance: each row of the decoder is the covariance times the
// encoder's.
void orthonormalise(Subspace& space) {
  for (int row = 0; row < space.encoder.count(); ++row) {
    const std::span<float> own = space.encoder[row], image = space.decoder[row];
    const float whole = dot(own, image);
    for (int earlier = 0; earlier < row; ++earlier) {
      const float overlap = dot(own, space.decoder[earlier]);
      add_scaled(own, -overlap, space.encoder[earlier]);
      add_scaled(image, -overlap, space.decoder[earlier]);
    }
    const float left = dot(own, image),
                scale = left > kLeastShare * whole && whole > 0 ? 1 / std::sqrt(left) : 0;
    for (float& value : own) value *= scale;
    for (float& value : image) value *= scale;
  }
}

}  // namespace

// By orthogonal iteration. Only close values are left unsorted, and their order matters little.
Subspace find_subspace(const Array& rows, const Array* covariance, int rank, Algebra& algebra) {
  const int width = rows.width();
  Array gram(width, width);
  algebra.multiply(gram, transposed(rows), rows);
  Subspace space{{rank, width}, {rank, width}};
  Dice dice(0);
  for (float& value : space.decoder.values()) value = dice.centred();
  for (int round = 0; round < kRounds; ++round) {
    algebra.multiply(space.encoder, space.decoder, gram);
    if (covariance != nullptr) {
      algebra.multiply(space.decoder, space.encoder, *covariance);
    } else {
      space.decoder = space.encoder;
    }
    orthonormalise(space);
  }
  return space;
}

}  // namespace turing::drafter
