#include "fit/drafter/groundwork.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "fit/drafter/subspace.hpp"

namespace turing::drafter {
namespace {

constexpr int kSampledStates = 16384;
constexpr int kRowsAtOnce = 2048;
constexpr float kHeadSize = 0.3F;  // a weight's root mean square
constexpr float kRidge = 1e-3F;

// Returns the mean that it took from each row.
std::vector<float> centre(Array& rows) {
  std::vector<float> mean(rows.width());
  for (int row = 0; row < rows.count(); ++row)
    add_scaled(mean, 1.0F / static_cast<float>(rows.count()), rows[row]);
  for (int row = 0; row < rows.count(); ++row) add_scaled(rows[row], -1, mean);
  return mean;
}

std::vector<float> column_sizes(const Array& rows) {
  std::vector<float> sizes(rows.width());
  for (int row = 0; row < rows.count(); ++row) {
    for (int i = 0; i < rows.width(); ++i) sizes[i] += rows[row][i] * rows[row][i];
  }
  for (float& size : sizes) size = std::sqrt(size / static_cast<float>(rows.count()) + 1e-12F);
  return sizes;
}

void scale_columns(Array& rows, std::span<const float> factors) {
  for (int row = 0; row < rows.count(); ++row) {
    for (int i = 0; i < rows.width(); ++i) rows[row][i] *= factors[i];
  }
}

float root_mean_square(std::span<const float> values) {
  return std::sqrt(dot(values, values) / static_cast<float>(values.size()));
}

// How often each is expected. Vocabularies list common tokens early, which ranks those that the text lacks.
std::vector<float> count_each_token(std::span<const Passage> passages, int vocabulary) {
  std::vector<float> counts(vocabulary);
  for (int token = 0; token < vocabulary; ++token) counts[token] = 2000 / (2000 + static_cast<float>(token));
  for (const Passage& passage : passages) {
    for (const Prediction& prediction : passage.predictions) {
      for (const auto [token, probability] : prediction) counts[token] += probability;
    }
  }
  return counts;
}

// Sets the standardisation, and returns the covariance after it.
Array survey_hidden(std::span<const Passage> passages, int width, Groundwork& ground, Algebra& algebra) {
  std::vector<std::pair<const Passage*, int>> all;
  for (const Passage& passage : passages) {
    for (int index = 0; index + 1 < passage.reply_size(); ++index) all.emplace_back(&passage, index);
  }
  Array states(std::min<int>(kSampledStates, static_cast<int>(all.size())), width);
  for (int row = 0; row < states.count(); ++row) {
    const auto [passage, index] = all[row * all.size() / states.count()];
    passage->read_hidden(index, states[row]);
  }
  ground.hidden_shift = centre(states);
  ground.hidden_scale = column_sizes(states);
  for (int i = 0; i < width; ++i) {
    ground.hidden_scale[i] = 1 / (ground.hidden_scale[i] + kRidge);
    ground.hidden_shift[i] *= -ground.hidden_scale[i];
  }
  scale_columns(states, ground.hidden_scale);
  Array covariance(width, width);
  algebra.multiply(covariance, transposed(states), states);
  for (float& value : covariance.values()) value /= static_cast<float>(states.count());
  for (int i = 0; i < width; ++i) covariance[i][i] += kRidge;
  return covariance;
}

// Common tokens matter more, though not in proportion, or a few would take every direction.
Array weighted(Array rows, std::span<const float> counts) {
  for (int row = 0; row < rows.count(); ++row) {
    const float weight = std::sqrt(std::sqrt(counts[row] / counts.front()));
    for (float& value : rows[row]) value *= weight;
  }
  return rows;
}

void lay_head(Groundwork& ground, const TokenWeights& model, const Array& covariance,
              std::span<const float> counts, int rank, Algebra& algebra) {
  Array rows = read_rows(model.head, ground.head_tokens);
  centre(rows);
  std::vector<float> gain = model.gain;
  for (size_t i = 0; i < gain.size(); ++i) gain[i] /= ground.hidden_scale[i];
  scale_columns(rows, gain);
  Subspace space = find_subspace(weighted(rows, counts), &covariance, rank, algebra);
  ground.head.resize(rows.count(), rank);
  algebra.multiply(ground.head, rows, transposed(space.decoder));

  // A direction's weight is split evenly between the head and what it reads, which suits gradients and
  // rounding.
  std::vector<float> halves = column_sizes(ground.head);
  for (float& half : halves) half = std::sqrt(half);
  const float typical = root_mean_square(halves);
  for (int i = 0; i < rank; ++i) {
    for (float& value : space.encoder[i]) value *= halves[i] / typical;
    halves[i] = kHeadSize / (halves[i] * typical);
  }
  scale_columns(ground.head, halves);
  ground.encoder = std::move(space.encoder);
}

void lay_table(Groundwork& ground, const MatrixSource& embedding, std::span<const float> counts, int rank,
               Algebra& algebra) {
  Array common = read_rows(embedding, ground.head_tokens);
  const std::vector<float> mean = centre(common);
  const Subspace space = find_subspace(weighted(common, counts), nullptr, rank, algebra);
  Array projected(common.count(), rank);
  algebra.multiply(projected, common, transposed(space.encoder));
  std::vector<float> factors = column_sizes(projected);
  for (float& factor : factors) factor = 1 / factor;

  ground.table.resize(embedding.rows, rank);
  for (int first = 0; first < embedding.rows; first += kRowsAtOnce) {
    std::vector<Token> tokens(std::min(kRowsAtOnce, embedding.rows - first));
    std::iota(tokens.begin(), tokens.end(), first);
    Array rows = read_rows(embedding, tokens);
    for (int row = 0; row < rows.count(); ++row) add_scaled(rows[row], -1, mean);
    algebra.multiply(ground.table.rows(first, rows.count()), rows, transposed(space.encoder));
  }
  scale_columns(ground.table, factors);
}

}  // namespace

Groundwork lay_groundwork(std::span<const Passage> passages, const TokenWeights& model,
                          const BlockShape& shape, Algebra& algebra) {
  Groundwork ground;
  const std::vector<float> by_token = count_each_token(passages, model.head.rows);
  ground.head_tokens.resize(by_token.size());
  std::iota(ground.head_tokens.begin(), ground.head_tokens.end(), 0);
  std::ranges::sort(ground.head_tokens, {}, [&](Token token) { return std::pair(-by_token[token], token); });
  ground.head_tokens.resize(shape.head_tokens);

  std::vector<float> counts(shape.head_tokens);
  ground.head_bias.resize(shape.head_tokens, 1);
  for (int row = 0; row < shape.head_tokens; ++row) {
    counts[row] = by_token[ground.head_tokens[row]];
    ground.head_bias[row][0] = std::log(counts[row]) / 2;  // the head's own rows hold some of it
  }
  const Array covariance = survey_hidden(passages, model.head.columns, ground, algebra);
  lay_head(ground, model, covariance, counts, shape.rank, algebra);
  lay_table(ground, model.embedding, counts, shape.rank, algebra);
  return ground;
}

}  // namespace turing::drafter
