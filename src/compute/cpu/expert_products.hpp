#pragma once

#include <span>
#include <vector>

#include "base/platform.hpp"
#include "compute/cpu/packed_expert.hpp"
#include "compute/cpu/products.hpp"

namespace turing::cpu {

// gates = gating(gates, ups) * share
void apply_gating(const Kernels& kernels, float* gates, float* ups, int count, const Gating& gating,
                  float share = 1);

// The arithmetic of a mixture: rows are routed and grouped by expert, and each expert is read once for its
// whole group.
class ExpertProducts {
 public:
  // An expert that some rows chose.
  struct Group {
    int expert;
    int first;  // among the step's choices, sorted by expert
    int count;
    PackedExpert weights{};
    bool is_late = false;  // they are still being written
  };
  // Returns when a late group's weights are there; false if they never will be. Called from any thread.
  using Await = FunctionRef<bool(const Group& group)>;

  ExpertProducts(Workers& workers, Products& products) : workers_(workers), products_(products) {}

  void reserve(int rows, std::span<const PackedExperts* const> layers);

  // The groups of `x`, by ascending expert. They last until the next call.
  std::span<Group> route(Rows x, const PackedExperts& layer, const Batch& batch);
  // In place of routing: `inputs` are normed, sorted by expert, and have one choice each, of weight 1.
  void take_sorted(Rows inputs, const PackedExperts& layer);
  // How many rows chose each of that layer's experts.
  std::span<const int> counts() const { return counts_; }
  // The best place that any of its rows gives the expert among its own, from 0.
  int best_rank(const Group& group, int chosen) const;
  int row_of(const Group& group, int index) const { return members_[group.first + index].row; }

  // Adds some of the groups to `sum`. Their order, here and from call to call, is that of the additions.
  void add(Rows sum, const PackedExperts& layer, std::span<const Group> groups, Await await);

 private:
  struct Member {
    int row;
    float weight;
  };
  struct Piece {
    const Group* group;
    Range members;
    Range panels;
  };

  void plan_hidden(const PackedExperts& layer, std::span<const Group> groups);
  void compute_hidden(const PackedExperts& layer, const Piece& piece, int thread) const;
  void add_down(Rows sum, const PackedExperts& layer, const Piece& piece, int thread) const;
  const std::byte* gather(const PackedMatrix& reader, Range members, int thread) const;
  float* thread_outputs(int thread) const;

  Workers& workers_;
  Products& products_;
  std::vector<float> logits_;
  std::vector<Choice> choices_;
  std::vector<int> counts_;
  std::vector<int> next_members_;  // of each expert, while they are sorted
  std::vector<Member> members_;
  std::vector<Group> groups_;
  std::vector<Piece> pieces_;
  size_t gathered_bytes_ = 0;
  VirtualMemory gathered_;  // for each thread, a piece's inputs
  VirtualMemory outputs_;   // and its outputs
  VirtualMemory hidden_;    // a row for each member, as the down matrix reads it
};

}  // namespace turing::cpu
