#pragma once

#include <string>
#include <vector>

#include "formats/fitted.hpp"
#include "models/model.hpp"

// What a file holds of a block drafter. docs/block-drafter.md gives its arithmetic and its entries.
namespace turing {

inline constexpr const char* kBlockDrafterKind = "block-drafter";

struct BlockShape {
  int rank;    // of a token's row in the table, and in the head
  int state;   // the width of a node's state
  int hidden;  // and of a layer's gated units
  int layers;
  int head_tokens;
};

struct BlockWeights {
  struct Layer {
    MatrixSource gate, up;  // [hidden, state]
    MatrixSource down;      // [state, hidden]
  };

  // What its fit found on text that it was not fitted on, at one of the head's nested widths.
  struct Trial {
    int width;
    double tokens_per_pass;  // with `kTrialDrafts` drafts in each
  };
  static constexpr int kTrialDrafts = 3;
  static constexpr float kEpsilon = 1e-6F;  // of every norm
  static constexpr int kRecalledTokens = 512;

  BlockShape shape;
  std::vector<float> hidden_scale, hidden_shift;  // [the model's width]
  MatrixSource from_hidden;                       // [state, the model's width]
  MatrixSource table;                             // [the model's vocabulary, rank]
  MatrixSource from_previous, from_token;         // [state, rank]
  MatrixSource from_parent;                       // [state, state]
  std::vector<Layer> layers;
  MatrixSource to_head;  // [rank, state]
  MatrixSource head;     // [head_tokens, rank]; its first columns are a narrower head
  std::vector<Token> head_tokens;
  std::vector<float> head_bias;
  std::vector<float> recall;  // [head_tokens] added for a token among the context's last `kRecalledTokens`

  std::vector<Trial> trials;  // by ascending width
  int default_width = 0;
  int fitted_tokens = 0;
  int trial_tokens = 0;

  // On a back end.
  int64_t bytes() const;
  // For people.
  std::string describe() const;
};

// The tensors that stand for a model's tokens. They are one where it ties them.
const MatrixUse& embedding_of(const ModelInfo& info);
const MatrixUse& head_of(const ModelInfo& info);

bool has_block_drafter(const Checkpoint& holder);
// Fails if that is damaged, or was made for another model; without a `model`, only shapes are compared. The
// drafter's matrices are read when they are loaded.
BlockWeights read_block_drafter(const Checkpoint& holder, const Checkpoint* model, const ModelInfo& info);

Fitted store_block_drafter(const BlockWeights& weights, const Checkpoint& model, const ModelInfo& info,
                           std::string model_name);

}  // namespace turing
