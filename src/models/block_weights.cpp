#include "models/block_weights.hpp"

#include <algorithm>
#include <cstring>

#include "base/error.hpp"
#include "formats/packing.hpp"

namespace turing {
namespace {

constexpr int kBlockWeightsVersion = 1;
constexpr int kMaxDrafterWidth = 1 << 14;
constexpr int kMaxDrafterLayers = 16;
constexpr int kWidthStep = 32;

bool stands_for_tokens(const MatrixUse& use, const ModelInfo& info) {
  return use.rows == info.vocabulary && use.columns == info.width;
}

// Calls `visit` with each one's name and shape too.
template <class Weights, class Visit>
void for_each_matrix(Weights& weights, int vocabulary, int width, const Visit& visit) {
  const BlockShape& shape = weights.shape;
  visit("from_hidden", weights.from_hidden, shape.state, width);
  visit("table", weights.table, vocabulary, shape.rank);
  visit("from_previous", weights.from_previous, shape.state, shape.rank);
  visit("from_token", weights.from_token, shape.state, shape.rank);
  visit("from_parent", weights.from_parent, shape.state, shape.state);
  for (int index = 0; auto& layer : weights.layers) {
    const std::string at = fmt::format("layers.{}.", index++);
    visit(at + "gate", layer.gate, shape.hidden, shape.state);
    visit(at + "up", layer.up, shape.hidden, shape.state);
    visit(at + "down", layer.down, shape.state, shape.hidden);
  }
  visit("to_head", weights.to_head, shape.rank, shape.state);
  visit("head", weights.head, shape.head_tokens, shape.rank);
}

void read_trials(const Settings& record, BlockWeights& weights) {
  const std::vector<int64_t> widths = record.integers("widths");
  const std::vector<double> figures = record.numbers("tokens_per_pass");
  if (figures.size() != widths.size()) record.refuse("tokens_per_pass", "but there is one for each width");
  const int step = std::max(kWidthStep, int{info(weights.head.type).block_size});
  for (int64_t last = 0; const int64_t width : widths) {
    if (width <= std::exchange(last, width) || width > weights.shape.rank || width % step != 0)
      record.refuse("widths", fmt::format("but they ascend, by multiples of {}, to at most the rank", step));
    weights.trials.push_back({static_cast<int>(width), figures[weights.trials.size()]});
  }
  weights.default_width = record.integer("default_width", 1, kMaxDrafterWidth);
  if (std::ranges::count(widths, weights.default_width) == 0)
    record.refuse("default_width", "which is not one of the widths");
  weights.fitted_tokens = record.integer("fitted_tokens", 0, INT32_MAX);
  weights.trial_tokens = record.integer("trial_tokens", 0, INT32_MAX);
}

std::vector<Token> read_head_tokens(const Fitted& fitted, int count, int vocabulary) {
  std::vector<Token> tokens(count);
  const std::string& bytes = fitted.bytes("head_tokens", count * int64_t{sizeof(Token)});
  std::memcpy(tokens.data(), bytes.data(), bytes.size());
  std::vector<bool> is_taken(vocabulary);
  for (const Token token : tokens) {
    if (token < 0 || token >= vocabulary || is_taken[token])
      fail("{} is damaged: its head's token {} is repeated, or outside the vocabulary", fitted.origin, token);
    is_taken[token] = true;
  }
  return tokens;
}

}  // namespace

int64_t BlockWeights::bytes() const {
  size_t bytes = sizeof(float) * (4 * hidden_scale.size() + 4 * head_tokens.size() + table.rows +
                                  4 * (shape.state + shape.hidden + shape.rank));
  for_each_matrix(*this, 0, 0, [&](const std::string&, const MatrixSource& matrix, int, int) {
    bytes += packed_bytes(matrix.type, matrix.rows, matrix.columns);
  });
  return static_cast<int64_t>(bytes);
}

std::string BlockWeights::describe() const {
  const Trial& chosen = *std::ranges::find(trials, default_width, &Trial::width);
  std::string text =
      fmt::format("{:.2f} tokens a pass with {} drafts, on {} held-out tokens, at head width {}",
                  chosen.tokens_per_pass, kTrialDrafts, trial_tokens, default_width);
  for (const auto& [width, tokens_per_pass] : trials) {
    if (width != default_width) text += fmt::format("; {:.2f} at {}", tokens_per_pass, width);
  }
  return text + fmt::format("; fitted on {} tokens", fitted_tokens);
}

const MatrixUse& embedding_of(const ModelInfo& info) {
  const auto found =
      std::ranges::find_if(info.matrices, [&](const MatrixUse& use) { return stands_for_tokens(use, info); });
  invariant(found != info.matrices.end(), "a family binds its embedding first");
  return *found;
}

const MatrixUse& head_of(const ModelInfo& info) {
  const auto found = std::ranges::find(info.matrices, "lm_head.weight", &MatrixUse::tensor);
  return found != info.matrices.end() ? *found : embedding_of(info);
}

bool has_block_drafter(const Checkpoint& holder) { return holder.fitted().contains(kBlockDrafterKind); }

BlockWeights read_block_drafter(const Checkpoint& holder, const Checkpoint* model, const ModelInfo& info) {
  const Fitted fitted = holder.fitted().at(kBlockDrafterKind)();
  const Settings& record = fitted.record;
  if (const int version = record.integer("version", 1, INT32_MAX); version > kBlockWeightsVersion)
    fail("{} has version {}, but this Turing reads only up to {}; update Turing", fitted.origin, version,
         kBlockWeightsVersion);
  if (model != nullptr) fitted.require_made_for(*model);

  BlockWeights weights{.shape = {.rank = record.integer("rank", 1, kMaxDrafterWidth),
                                 .state = record.integer("state", 1, kMaxDrafterWidth),
                                 .hidden = record.integer("hidden", 1, kMaxDrafterWidth),
                                 .layers = record.integer("layers", 0, kMaxDrafterLayers),
                                 .head_tokens = record.integer("head_tokens", 1, info.vocabulary)}};
  weights.layers.resize(weights.shape.layers);
  for_each_matrix(weights, info.vocabulary, info.width,
                  [&](const std::string& name, MatrixSource& matrix, int rows, int columns) {
                    matrix = fitted.matrix(name, rows, columns);
                  });
  weights.hidden_scale = fitted.vector("hidden_scale", info.width);
  weights.hidden_shift = fitted.vector("hidden_shift", info.width);
  weights.head_tokens = read_head_tokens(fitted, weights.shape.head_tokens, info.vocabulary);
  weights.head_bias = fitted.vector("head_bias", weights.shape.head_tokens);
  weights.recall = fitted.vector("recall", weights.shape.head_tokens);
  read_trials(record, weights);
  return weights;
}

Fitted store_block_drafter(const BlockWeights& weights, const Checkpoint& model, const ModelInfo& info,
                           std::string model_name) {
  Fitted fitted{"the new drafter"};
  fitted.sign(model, std::move(model_name), embedding_of(info).tensor);
  for (const auto& [key, value] : {std::pair{"version", kBlockWeightsVersion},
                                   {"rank", weights.shape.rank},
                                   {"state", weights.shape.state},
                                   {"hidden", weights.shape.hidden},
                                   {"layers", weights.shape.layers},
                                   {"head_tokens", weights.shape.head_tokens},
                                   {"default_width", weights.default_width},
                                   {"fitted_tokens", weights.fitted_tokens},
                                   {"trial_tokens", weights.trial_tokens}})
    fitted.record.set(key, int64_t{value});
  std::vector<int64_t> widths;
  std::vector<double> figures;
  for (const auto& [width, tokens_per_pass] : weights.trials) {
    widths.push_back(width);
    figures.push_back(tokens_per_pass);
  }
  fitted.record.set("widths", std::move(widths));
  fitted.record.set("tokens_per_pass", std::move(figures));

  for_each_matrix(weights, 0, 0, [&](const std::string& name, const MatrixSource& matrix, int, int) {
    fitted.entries[name] = matrix;
  });
  fitted.entries["hidden_scale"] = weights.hidden_scale;
  fitted.entries["hidden_shift"] = weights.hidden_shift;
  fitted.entries["head_tokens"] = std::string(reinterpret_cast<const char*>(weights.head_tokens.data()),
                                              weights.head_tokens.size() * sizeof(Token));
  fitted.entries["head_bias"] = weights.head_bias;
  fitted.entries["recall"] = weights.recall;
  return fitted;
}

}  // namespace turing
