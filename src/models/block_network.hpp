#pragma once

#include <memory>
#include <span>
#include <vector>

#include "models/block_weights.hpp"

namespace turing {

// A block drafter's weights on a back end, and the states of one tree of drafts.
class BlockNetwork {
 public:
  // Before the back end reserves. `head_width` is one of the nested ones, or 0 for the default.
  BlockNetwork(const BlockWeights& weights, Backend& backend, int head_width);

  // What the logits stand for.
  std::span<const Token> head_tokens() const { return head_tokens_; }

  // Both give the logits of the token after a node, on the host and until the next call.

  // Starts a tree at node 0, the last of at least two `tokens`. `hidden` is the model's row that predicted
  // it.
  std::span<const float> read_root(std::span<const float> hidden, std::span<const Token> tokens);
  // `parent` has been read.
  std::span<const float> read_child(int node, int parent, Token token);

 private:
  struct Layer {
    Linear gate, up, down;
  };

  const Matrix* load(const MatrixSource& source);
  Rows allocate(int width);
  const float* constant(std::span<const float> values);
  std::span<const float> read(int node, std::span<const Token> tokens);
  void enqueue(std::span<const Token> tokens);

  Backend& backend_;
  std::vector<std::unique_ptr<Matrix>> matrices_;
  std::vector<std::unique_ptr<Buffer>> buffers_;
  Norm hidden_norm_, state_norm_;
  const Matrix* table_;
  Linear from_hidden_, from_previous_, from_token_, from_parent_, to_head_, head_;
  std::vector<Layer> layers_;
  Rows hidden_, parent_, embedded_, normed_, gated_, scratch_, projected_;
  Rows logits_, state_;  // neighbours, so that one copy fetches both

  std::vector<Token> head_tokens_;
  std::vector<int> head_rows_;  // by token, or -1
  std::vector<float> recall_;
  std::vector<float> recalled_;  // by head row: its `recall_` if this tree's context has it, or 0
  std::vector<float> fetched_;
  std::vector<std::vector<float>> states_;  // by node
};

}  // namespace turing
