#include "fit/transfer/regression.hpp"

#include <algorithm>
#include <random>

#include "fit/transfer/cholesky.hpp"

namespace turing::transfer {
namespace {

constexpr int kTokensAtOnce = 512;
constexpr int kBand = 384;  // of symmetric moments, each band of rows starts at the diagonal
constexpr int kRounds = 4;  // of orthogonal iteration; only close directions stay mixed

void read_side_by_side(View to, const Parts& parts, int first, int step, Algebra& algebra) {
  algebra.for_each(static_cast<int>(parts.size()), [&](int index) {
    const int column = width_of(std::span(parts).first(index));
    parts[index]->read(to.columns(column, column + parts[index]->width()), first, step);
  });
}

void transpose_into(View to, View from) {
  for (int row = 0; row < to.count; ++row) {
    for (int column = 0; column < to.width; ++column) to.row(row)[column] = from.row(column)[row];
  }
}

Array transpose_of(View from) {
  Array to(from.width, from.count);
  transpose_into(to, from);
  return to;
}

// Adds the mean products of `inputs` and `outputs`. Where they begin alike, only the upper triangle is whole.
void add_moments(View moments, const Parts& inputs, const Parts& outputs, Split split, Algebra& algebra) {
  const bool is_symmetric = inputs.front() == outputs.front();
  const int count = split.fitted / split.step;
  Array left, right;
  for (int first = 0; first < count; first += kTokensAtOnce) {
    left.resize(std::min(kTokensAtOnce, count - first), moments.count);
    right.resize(left.count(), moments.width);
    read_side_by_side(left, inputs, first * split.step, split.step, algebra);
    read_side_by_side(right, outputs, first * split.step, split.step, algebra);
    for (float& number : left.values()) number /= static_cast<float>(count);
    for (int row = 0; row < moments.count; row += kBand) {
      const int end = std::min(row + kBand, moments.count), column = is_symmetric ? row : 0;
      algebra.multiply(moments.rows(row, end).columns(column, moments.width),
                       transposed(View(left).columns(row, end)), View(right).columns(column, moments.width),
                       Write::kAdd);
    }
  }
}

void eliminate_with_ridge(View system, float ridge, Algebra& algebra) {
  for (int row = 0; row < system.count; ++row) system.row(row)[row] += ridge;
  eliminate(system, algebra);
}

}  // namespace

int width_of(std::span<const Observed* const> parts) {
  int width = 0;
  for (const Observed* part : parts) width += part->width();
  return width;
}

Regression::Regression(Parts inputs, const Observed& gauged, Split split, Algebra& algebra)
    : inputs_(std::move(inputs)),
      split_(split),
      algebra_(algebra),
      unknowns_(width_of(inputs_)),
      held_out_(split.held_out / split.step, gauged.width()) {
  const int width = unknowns_ + gauged.width();
  Parts all = inputs_;
  all.push_back(&gauged);
  system_.resize(unknowns_, width + held_out_.count());
  add_moments(View(system_).columns(0, width), inputs_, all, split, algebra);

  Array tokens(held_out_.count(), unknowns_);
  read_side_by_side(tokens, inputs_, split.fitted, split.step, algebra);
  transpose_into(View(system_).columns(width, system_.width()), tokens);
  gauged.read(held_out_, split.fitted, split.step);
}

std::vector<double> Regression::errors(float ridge) const {
  Array system = system_;
  eliminate_with_ridge(system, ridge, algebra_);

  // The inputs are whitened now, so each one's share of a prediction is apart from the later ones'.
  const int width = unknowns_ + held_out_.width();
  Array misses = held_out_;
  for (float& miss : misses.values()) miss = -miss;
  std::vector<double> errors;
  for (int first = 0; const Observed* input : inputs_) {
    const View own = View(system).rows(first, first + input->width());
    first += input->width();
    algebra_.multiply(misses, transposed(own.columns(width, own.width)), own.columns(unknowns_, width),
                      Write::kAdd);
    double& error = errors.emplace_back();
    for (int row = 0; row < misses.count(); ++row)
      error += dot(misses[row], misses[row]) / static_cast<double>(misses.count());
  }
  return errors;
}

Regression::Factors Regression::solve(int inputs, const Parts& outputs, float ridge, int rank) const {
  const Parts used(inputs_.begin(), inputs_.begin() + inputs);
  const int unknowns = width_of(used);
  Array system(unknowns, unknowns + width_of(outputs));
  for (int row = 0; row < unknowns; ++row)
    std::ranges::copy(system_[row].first(unknowns), system[row].begin());
  const View whitened = View(system).columns(unknowns, system.width());
  add_moments(whitened, used, outputs, split_, algebra_);
  eliminate_with_ridge(system, ridge, algebra_);

  Array left(rank, unknowns), right(rank, whitened.width);
  std::minstd_rand random;  // NOLINT(cert-msc32-c,cert-msc51-cpp): the same text gives the same map
  for (float& number : right.values()) number = static_cast<float>(random() % 2001) - 1000;
  for (int round = 0; round < kRounds; ++round) {
    algebra_.multiply(left, orthonormalised(right, algebra_), transposed(whitened));
    left = orthonormalised(left, algebra_);
    algebra_.multiply(right, left, whitened);
  }
  Array encoder = transpose_of(left);
  substitute(encoder, system, algebra_);
  return {transpose_of(encoder), transpose_of(right)};
}

}  // namespace turing::transfer
