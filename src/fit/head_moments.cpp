#include "fit/head_moments.hpp"

#include <Eigen/Cholesky>
#include <Eigen/Eigenvalues>
#include <bit>
#include <cmath>
#include <random>

#include "base/error.hpp"
#include "compute/compaction.hpp"

namespace turing {
namespace {

using Dense = Eigen::MatrixXd;
using Vector = Eigen::VectorXd;
using Strided = Eigen::Map<const Eigen::MatrixXf, 0, Eigen::OuterStride<>>;

constexpr int kBand = codes::kBandWidth;
constexpr int kSampledRows = 128;
// A few tokens draw most of the attention, and look like no others. This share of the weight goes by that.
constexpr double kAttendedShare = 0.6;
// Errors in what a query sees are partly alike, and then add up instead of averaging out.
constexpr double kCoherence = 0.02;
// A head that this text left idle may find a needle in another.
constexpr double kLeastExposure = 1e-3;
// Harms come from a short text and a linear model. Real ones differ less, about as this power of them.
constexpr double kTempering = 0.65;
constexpr double kRidge = 1e-4;  // of the mean eigenvalue

// [width, rows]
Strided head_of(Rows rows, int head, int width) {
  return {rows.data + static_cast<ptrdiff_t>(head) * width, width, rows.count,
          Eigen::OuterStride<>(rows.width)};
}

// Puts each vector at a random later position, so that a short text stands for the model's whole context.
Dense scattered(Dense vectors, const AttentionSample& sample, std::mt19937& random) {
  const auto pairs = std::ssize(sample.frequencies);
  for (auto vector : vectors.colwise()) {
    const auto shift = static_cast<double>(random() % (sample.spare_positions + 1));
    for (int pair = 0; pair < pairs; ++pair) {
      const double angle = shift * sample.frequencies[pair], x = vector[pair], y = vector[pair + pairs];
      const double cosine = std::cos(angle), sine = std::sin(angle);
      vector[pair] = x * cosine - y * sine;
      vector[pair + pairs] = y * cosine + x * sine;
    }
  }
  return vectors;
}

void add_moments(std::vector<double>& sums, const Dense& vectors, const Vector& weights) {
  Dense extended = Dense::Ones(vectors.rows() + 1, vectors.cols());
  extended.topRows(vectors.rows()) = vectors;
  const Dense weighted = extended * weights.asDiagonal();
  sums.resize(extended.rows() * extended.rows());
  Eigen::Map<Dense>(sums.data(), extended.rows(), extended.rows()).noalias() +=
      weighted * extended.transpose();
}

Dense moments_in(const std::vector<double>& sums, int width) {
  return Eigen::Map<const Dense>(sums.data(), width + 1, width + 1);
}

struct Spread {
  Spread(const Dense& moments, bool is_centred) {
    const Eigen::Index width = moments.rows() - 1;
    const Dense mean_moments = moments / moments(width, width);
    mean = mean_moments.col(width).head(width) * (is_centred ? 1 : 0);
    covariance = mean_moments.topLeftCorner(width, width) - mean * mean.transpose();
  }

  Vector mean;
  Dense covariance;
};

Dense with_ridge(Dense matrix) {
  matrix.diagonal().array() += kRidge * matrix.diagonal().mean() + 1e-20;
  return matrix;
}

Dense hadamard_bands(Eigen::Index width) {
  Dense mixing = Dense::Zero(width, width);
  for (unsigned row = 0; row < width; ++row) {
    for (unsigned column = row / kBand * kBand; column < (row / kBand + 1) * kBand; ++column)
      mixing(row, column) = (std::popcount(row & column & (kBand - 1)) % 2 == 0 ? 1 : -1) / std::sqrt(kBand);
  }
  return mixing;
}

std::vector<float> by_rows(const Dense& matrix) {
  const Eigen::MatrixXf transposed = matrix.transpose().cast<float>();
  return {transposed.data(), transposed.data() + transposed.size()};
}

// An error e in a vector does the harm e' metric e. Whitened, and turned to the metric's eigenvectors, a
// vector's components are uncorrelated and their harms are apart. Within a band, each is then given a
// variance that goes as the root of its harm, which is best for one step, and a Hadamard transform evens them
// out.
HeadBasis basis_for(const Spread& spread, const Dense& metric) {
  if (!spread.covariance.allFinite() || !metric.allFinite())
    fail("the keys or values are not finite on this text");
  const Eigen::Index width = metric.rows();
  const Dense root = with_ridge(spread.covariance).llt().matrixL();
  const Eigen::SelfAdjointEigenSolver<Dense> solver(root.transpose() * with_ridge(metric) * root);
  const Dense axes = solver.eigenvectors().rowwise().reverse();
  const Vector sizes = solver.eigenvalues().reverse().cwiseMax(1e-60).cwiseSqrt();

  HeadBasis basis{.mean = by_rows(spread.mean)};
  Vector gains(width);
  for (Eigen::Index first = 0; first < width; first += kBand) {
    const double mean = sizes.segment(first, kBand).mean();
    gains.segment(first, kBand) = (sizes.segment(first, kBand) / mean).cwiseSqrt();
    basis.importance.push_back(static_cast<float>(std::pow(mean * mean, kTempering)));
  }
  const Dense mixing = hadamard_bands(width);
  const Dense whitening = root.transpose().triangularView<Eigen::Upper>().solve(axes);
  basis.forward = by_rows(Dense(whitening * gains.asDiagonal()) * mixing);
  basis.backward =
      by_rows(mixing * Dense(Dense(root * axes) * gains.cwiseInverse().asDiagonal()).transpose());
  return basis;
}

}  // namespace

HeadMoments::HeadMoments(int head, int group, int width)
    : head_(head), group_(group), width_(width), queries_(group) {}

void HeadMoments::add(const AttentionSample& sample) {
  const int tokens = sample.keys.count, count = std::min(kSampledRows, tokens);
  const auto row_of = [&](int index) { return tokens - 1 - index * tokens / count; };
  const Eigen::MatrixXf keys = head_of(sample.keys, head_, width_);
  std::mt19937 random(samples_++);
  Vector attended = Vector::Zero(tokens);
  for (int query = 0; query < group_; ++query) {
    const int head = head_ * group_ + query;
    Eigen::MatrixXf queries(width_, count);
    for (int i = 0; i < count; ++i)
      queries.col(i) = head_of(sample.queries, head, width_).col(row_of(i)) * sample.scale;
    const Eigen::MatrixXf scores = keys.transpose() * queries;
    Vector exposures(count);
    for (int i = 0; i < count; ++i) {
      const auto seen = scores.col(i).head(row_of(i) + 1).array();
      const float peak = seen.maxCoeff();
      const Eigen::ArrayXf weights = (seen - peak).max(-80).exp();
      const double total =
          weights.sum() + (sample.sinks != nullptr ? std::exp(double{sample.sinks[head]} - peak) : 0);
      const int coded = std::max(row_of(i) + 1 - 2 * kExactTokens, 0), first = coded > 0 ? kExactTokens : 0;
      const Vector far = weights.segment(first, coded).cast<double>() / total;
      attended.segment(first, coded) += far;
      exposures[i] = (far.squaredNorm() + kCoherence * far.sum() * far.sum() + kLeastExposure) *
                     sample.leverage[row_of(i)] / count;
    }
    add_moments(queries_[query], scattered(queries.cast<double>(), sample, random), exposures);
  }
  const Vector weights =
      attended.array() * (kAttendedShare / (attended.sum() + 1e-30)) + (1 - kAttendedShare) / tokens;
  add_moments(keys_, scattered(keys.cast<double>(), sample, random), weights);
  add_moments(values_, head_of(sample.values, head_, width_).cast<double>(), weights);
}

// An error in a value reaches the output through the output matrix. One in a key moves its score, and so lets
// through more or less of a value.
std::pair<HeadBasis, HeadBasis> HeadMoments::solve(Rows output, bool centres_keys,
                                                   bool centres_values) const {
  const Spread keys(moments_in(keys_, width_), centres_keys),
      values(moments_in(values_, width_), centres_values);
  Dense key_metric = Dense::Zero(width_, width_), value_metric = key_metric;
  for (int query = 0; query < group_; ++query) {
    const Dense columns = head_of(output, head_ * group_ + query, width_).cast<double>();
    const Dense gram = columns * columns.transpose(),
                moments = moments_in(queries_[query], width_) / samples_;
    key_metric += moments.topLeftCorner(width_, width_) * gram.cwiseProduct(values.covariance).sum();
    value_metric += gram * moments(width_, width_);
  }
  return {basis_for(keys, key_metric), basis_for(values, value_metric)};
}

}  // namespace turing
