#pragma once

#include "compute/cuda/kernels/kernels.hpp"
#include "compute/experts.hpp"

// What the host can enqueue for mixtures of experts. A pick is one row's choice of one expert. Sorted so that
// each expert's picks are neighbours, each has a rank.
namespace turing::cuda {

// Picks of one expert, at consecutive ranks.
struct PickGroup {
  std::byte* weights;  // the expert's tiles
  int32_t expert;
  int32_t first_rank;
  int32_t count;  // 0 in a group that is not in use
};

// The most picks in a group, in steps of up to `kNarrowTokens` rows and of more.
inline constexpr int kNarrowPicks = 8;
inline constexpr int kWidePicks = 64;

constexpr int group_picks(int rows) { return rows <= kNarrowTokens ? kNarrowPicks : kWidePicks; }

// Each expert's first pick opens a group, and so does each that finds one full.
constexpr int most_groups(int picks, int experts, int group_picks) {
  return picks <= experts ? picks : experts + (picks - experts) / group_picks;
}

struct SortedPicks {
  int32_t* ranks;  // [rows, chosen]
  int32_t* rows;   // of each rank
  int32_t* peaks;  // a zero for each rank; see `GroupedProduct`
  PickGroup* groups;
};

// Experts at equal distances in one allocation.
struct ExpertArray {
  std::byte* first;
  size_t stride;
  int count;
};

struct Ballot {
  Rows logits;
  Routing routing;
  const Token* tokens;
  const int32_t* token_rows;  // where each row's token is, or null when they are in order
  Choice* choices;            // [rows, chosen]
  ExpertArray experts;        // none, unless the picks are to be sorted
  SortedPicks sorted;
};

// As `choose_experts`, for every row. Sorting writes `most_groups` groups. The order of the experts, and of
// each one's picks, is arbitrary, and no result depends on it.
void choose(const Device& device, const Ballot& ballot);

// Each group's inputs times a matrix of its expert, or gating(first, second) of two of one type and shape.
struct GroupedProduct {
  struct Factor {
    size_t offset;        // of its tiles among the expert's
    const float* biases;  // [experts, rows] or null
  };

  Fragments input;        // never in the order for warpgroups
  const int32_t* tokens;  // each rank's input; when null, that is the rank less `first_rank`
  int first_rank;
  const PickGroup* groups;  // when null, the input's tokens go to each of `in_turn` in turn
  ExpertArray in_turn;
  // Other products load weights before they wait, so one that follows sorting must lie between it and them.
  bool follows_sorting;
  ElementType type;
  int rows;
  Factor factors[2];
  bool is_gated;  // only by a sigmoid gate
  Gating gating;
  float* output;  // of rank 0
  int output_stride;
  // In narrow steps a gated product leaves each rank's largest magnitude here, as bits. With those, the next
  // product can take `floats`, of whole blocks of 32 columns, in place of the input's data and scales.
  int32_t* peaks;
  Rows floats;
};

// A sum is cut into as many parts as would fill the device with one row's groups. Nothing else orders it.
void multiply_narrow_groups(const Device& device, const GroupedProduct& product, int groups,
                            int groups_of_a_row);
void multiply_wide_groups(const Device& device, const GroupedProduct& product, int groups);

void gate(const Device& device, Rows gates, const float* ups, const Gating& gating, const float* row_logits);

// sum[row] += weight * outputs[rank], for each of the row's picks in turn.
void add_picks(const Device& device, Rows sum, const float* outputs, const Choice* choices,
               const int32_t* ranks, int chosen);

// Copies whole words from `cudaMallocHost`'s memory with a kernel, which does not queue behind the copy
// engine's experts.
void pull(const Device& device, void* to, const void* pinned, size_t bytes);

}  // namespace turing::cuda
