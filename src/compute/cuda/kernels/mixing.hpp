#pragma once

#include "compute/cuda/kernels/kernels.hpp"
#include "compute/experts.hpp"

// What the host can enqueue for mixtures of experts. A pick is one row's choice of one expert. Sorted so that
// each expert's picks are neighbours, each has a rank.
namespace turing::cuda {

struct Ballot {
  Rows logits;
  Routing routing;
  const Token* tokens;
  const int32_t* token_rows;  // where each row's token is, or null when they are in order
  Choice* choices;            // [rows, chosen]
};

// As `choose_experts`, for every row.
void choose(const Device& device, const Ballot& ballot);

// Picks of one expert, at consecutive ranks.
struct PickGroup {
  static constexpr int kMaxPicks = 32;

  std::byte* weights;  // the expert's tiles
  int32_t expert;
  int32_t first_rank;
  int32_t count;  // 0 in a group that is not in use
};

constexpr int most_groups(int picks, int experts) {
  return (picks < experts ? picks : experts) + picks / PickGroup::kMaxPicks;
}

struct SortedPicks {
  int32_t* ranks;  // [rows, chosen]
  int32_t* rows;   // of each rank
  PickGroup* groups;
};

// Experts at equal distances in one allocation.
struct ExpertArray {
  std::byte* first;
  size_t stride;
  int count;
};

// Writes `most_groups` groups. The order of an expert's picks is arbitrary, and no result depends on it.
void sort_picks(const Device& device, const SortedPicks& sorted, std::span<const Choice> choices, int chosen,
                const ExpertArray& experts);

// Each group's inputs times one or two matrices of its expert, which have one type and shape.
struct GroupedProduct {
  struct Factor {
    size_t offset;        // of its tiles among the expert's
    const float* biases;  // [experts, rows] or null
    float* output;        // [ranks, rows]; null in a factor that is not in use
  };

  Fragments input;        // never in the order for warpgroups
  const int32_t* tokens;  // each rank's input; when null, that is the rank less `first_rank`
  int first_rank;
  const PickGroup* groups;
  ElementType type;
  int rows;
  Factor factors[2];
};

// A sum is shared among up to `most_splits` warps. Nothing else orders its additions.
void multiply_groups(const Device& device, const GroupedProduct& product, int groups, int most_splits);

void gate(const Device& device, Rows gates, const float* ups, const Gating& gating, const float* row_logits);

// sum[row] += weight * outputs[rank], for each of the row's picks in turn.
void add_picks(const Device& device, Rows sum, const float* outputs, const Choice* choices,
               const int32_t* ranks, int chosen);

// Copies whole words from `cudaMallocHost`'s memory with a kernel, which does not queue behind the copy
// engine's experts.
void pull(const Device& device, void* to, const void* pinned, size_t bytes);

}  // namespace turing::cuda
