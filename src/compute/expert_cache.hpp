#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "base/function_ref.hpp"
#include "compute/batch.hpp"
#include "compute/expert_usage.hpp"

namespace turing {

// Whether a step has only the rows of replies: one each, or a few with drafts, whose logits are all wanted.
inline bool decodes(const Batch& batch) {
  constexpr int kMostRows = 32;
  return batch.rows() == std::ssize(batch.sequences) ||
         (batch.rows() == std::ssize(batch.outputs) && batch.rows() <= kMostRows);
}

// Which expert lies in which slot, and which makes way next. It handles only integers: a back end owns the
// slots' memory, and fills it.
//
// The expert that goes is the one whose next use is expected last, judging by how often it was chosen, lately
// and over a longer time, and by how many layers run before its own does again.
class ExpertCache {
 public:
  static constexpr int kNowhere = -1;

  // Layers are numbered in the order in which they are added, and run in it.
  int add_layer(int experts);
  int layers() const { return static_cast<int>(first_experts_.size()) - 1; }
  int experts() const { return first_experts_.back(); }

  int capacity() const { return static_cast<int>(slots_.size()); }
  // Keeps the most useful experts, and calls `move` for each of them that lies past the new end. No slot may
  // be pinned.
  void resize(int slots, FunctionRef<void(int from, int to)> move);

  // A step has come to `layer`, and `counts[e]` of its `rows` chose expert e.
  void look_up(int layer, std::span<const int> counts, int rows, bool is_decoding);
  const LookUps& decoding() const { return decoding_; }
  const LookUps& prefilling() const { return prefilling_; }

  int slot_of(int layer, int expert) const { return experts_[first_experts_[layer] + expert].slot; }
  // Gives an absent expert a slot, of which one must be unpinned. A guess comes before its layer's look-up.
  int admit(int layer, int expert, bool is_guess = false);
  // Empties a slot that could not be filled.
  void forget(int slot);

  // A pinned slot is being filled or read, and keeps its expert.
  void pin(int slot) { slots_[slot].is_pinned = true; }
  void unpin(int slot);

 private:
  struct Expert {
    int layer;
    int slot = kNowhere;
    // The shares of tokens that chose it, under a fast and a slow decay.
    float lately = 0;
    float usually = 0;
    bool is_awaited = false;  // by the layer that is running
  };

  struct Slot {
    int expert = kNowhere;
    bool is_pinned = false;
    bool is_guess = false;
  };

  float expected_wait(const Slot& slot) const;

  std::vector<int> first_experts_{0};  // of each layer, and then the end
  std::vector<Expert> experts_;
  std::vector<Slot> slots_;
  int running_layer_ = 0;
  LookUps decoding_;
  LookUps prefilling_;
};

}  // namespace turing
