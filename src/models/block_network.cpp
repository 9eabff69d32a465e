#include "models/block_network.hpp"

#include <algorithm>
#include <cstring>

#include "base/arithmetic.hpp"
#include "base/error.hpp"
#include "models/programs.hpp"

namespace turing {
namespace {

constexpr int kAlignedFloats = 64;

MatrixSource first_columns(const MatrixSource& source, int columns) {
  if (columns == source.columns) return source;
  return {source.type, source.rows, columns, [source, columns](int first_row, int count, std::byte* out) {
            std::vector<std::byte> whole(count * source.row_bytes());
            source.read(first_row, count, whole.data());
            const int64_t bytes = stored_bytes(source.type, columns);
            for (int row = 0; row < count; ++row)
              std::memcpy(out + row * bytes, &whole[row * source.row_bytes()], bytes);
          }};
}

int checked_width(const BlockWeights& weights, int width) {
  if (width == 0) return weights.default_width;
  std::string widths;
  for (const BlockWeights::Trial& trial : weights.trials) {
    if (trial.width == width) return width;
    widths += fmt::format(" {}", trial.width);
  }
  fail("the drafter's head has no width {}; it has{}", width, widths);
}

}  // namespace

BlockNetwork::BlockNetwork(const BlockWeights& weights, Backend& backend, int head_width)
    : backend_(backend),
      head_tokens_(weights.head_tokens),
      head_rows_(weights.table.rows, -1),
      recall_(weights.recall) {
  const BlockShape& shape = weights.shape;
  const int width = checked_width(weights, head_width);
  hidden_norm_ = {constant(weights.hidden_scale), constant(weights.hidden_shift), BlockWeights::kEpsilon};
  state_norm_ = {constant(std::vector<float>(shape.state, 1)), nullptr, BlockWeights::kEpsilon};
  from_hidden_ = {load(weights.from_hidden)};
  table_ = load(weights.table);
  from_previous_ = {load(weights.from_previous)};
  from_token_ = {load(weights.from_token)};
  from_parent_ = {load(weights.from_parent)};
  for (const auto& [gate, up, down] : weights.layers)
    layers_.push_back({{load(gate)}, {load(up)}, {load(down)}});
  to_head_ = {load(slice_rows(weights.to_head, 0, width))};
  head_ = {load(first_columns(weights.head, width)), constant(weights.head_bias)};

  hidden_ = allocate(weights.from_hidden.columns);
  parent_ = allocate(shape.state);
  embedded_ = allocate(shape.rank);
  normed_ = allocate(std::max(shape.state, hidden_.width));
  gated_ = allocate(shape.hidden);
  scratch_ = allocate(shape.hidden);
  projected_ = allocate(width);
  const int gap = round_up(shape.head_tokens, kAlignedFloats);
  fetched_.resize(gap + shape.state);
  logits_ = {allocate(gap + shape.state).data, 1, shape.head_tokens};
  state_ = {logits_.data + gap, 1, shape.state};
  for (int row = 0; row < shape.head_tokens; ++row) head_rows_[head_tokens_[row]] = row;
}

const Matrix* BlockNetwork::load(const MatrixSource& source) {
  return matrices_.emplace_back(backend_.load(source)).get();
}

Rows BlockNetwork::allocate(int width) {
  return {buffers_.emplace_back(backend_.allocate(width))->data(), 1, width};
}

const float* BlockNetwork::constant(std::span<const float> values) {
  const Rows row = allocate(static_cast<int>(values.size()));
  backend_.upload(row.data, values);
  return row.data;
}

std::span<const float> BlockNetwork::read_root(std::span<const float> hidden, std::span<const Token> tokens) {
  recalled_.assign(recall_.size(), 0);
  for (const Token token : tokens.last(std::min<size_t>(tokens.size(), BlockWeights::kRecalledTokens))) {
    if (const int row = token >= 0 ? head_rows_[token] : -1; row >= 0) recalled_[row] = recall_[row];
  }
  backend_.upload(hidden_.data, hidden);
  // The places of an image hold negative numbers.
  const Token last_two[] = {std::max(tokens.end()[-2], 0), std::max(tokens.back(), 0)};
  return read(0, last_two);
}

std::span<const float> BlockNetwork::read_child(int node, int parent, Token token) {
  backend_.upload(parent_.data, states_.at(parent));
  return read(node, {&token, 1});
}

std::span<const float> BlockNetwork::read(int node, std::span<const Token> tokens) {
  backend_.step({.tokens = tokens, .program = programs::kBlockDrafter},
                [&](const Batch& batch) { enqueue(batch.tokens); });
  backend_.download(fetched_, logits_.data);
  if (node >= std::ssize(states_)) states_.resize(node + 1);
  states_[node].assign(fetched_.end() - state_.width, fetched_.end());
  for (size_t row = 0; row < recalled_.size(); ++row) fetched_[row] += recalled_[row];
  return std::span(fetched_).first(logits_.width);
}

// Two tokens are a root's, and one is a child's.
void BlockNetwork::enqueue(std::span<const Token> tokens) {
  const auto normed = [&](Rows rows, const Norm& norm) {
    return NormedRows{rows, norm, {normed_.data, 1, rows.width}};
  };
  const auto add_token = [&](std::span<const Token> token, const Linear& linear) {
    backend_.embed(embedded_, *table_, token, Write::kReplace);
    backend_.multiply(state_, embedded_, linear, Write::kAdd);
  };
  const bool is_root = tokens.size() == 2;
  const Projection start[] = {{is_root ? from_hidden_ : from_parent_, state_}};
  backend_.project(is_root ? normed(hidden_, hidden_norm_) : normed(parent_, state_norm_), start);
  if (is_root) add_token(tokens.first(1), from_previous_);
  add_token(tokens.last(1), from_token_);
  for (const auto& [gate, up, down] : layers_) {
    backend_.project_gated({gated_, normed(state_, state_norm_), gate, up, Activation::kSilu, scratch_});
    backend_.multiply(state_, gated_, down, Write::kAdd);
  }
  const Projection end[] = {{to_head_, projected_}};
  backend_.project(normed(state_, state_norm_), end);
  backend_.multiply(logits_, projected_, head_, Write::kReplace);
}

}  // namespace turing
