#pragma once

#include "compute/cpu/kernels.hpp"
#include "compute/page_codes.hpp"

// What one thread does with one piece of an operation on compact pages, compiled for each instruction set.
namespace turing::cpu {

inline constexpr int kRatedQueries = 4;  // that share a pass over the summaries

// A query as `scale * code`, with what undoes the middles of one head's key codes.
struct RoundedQuery {
  uint32_t groups[kMaxHeadWidth / 4];                   // four signed codes each
  int32_t offsets8[kMaxHeadWidth / codes::kBandWidth];  // -128 * the sum of each band
  float middle;                                         // its product with them, as `ByteDot` leaves it
  float scale;                                          // with the codes' unit in it
};

// One head's keys or values, over all pages.
struct CodedPart {
  const std::byte* first;
  size_t stride;
  const uint8_t* bits;  // [bands]
};

// As `SegmentTask`, but with the numbers of its pages and the next.
struct CodedTask {
  CodedPart keys;
  CodedPart values;
  const float* value_middles;  // [bands] as `ByteDot` leaves them
  const int32_t* pages;
  int bands;
  int value_width;

  int count;
  const RoundedQuery* queries;
  const Visible* visible;

  SoftmaxTotals* totals;
  float* sums;

  float cap;
};

struct RatingTask {
  const std::byte* summaries;  // of one head, over all pages
  const int32_t* pages;
  int page_count;
  int head_width;

  int count;             // at most kRatedQueries
  const float* queries;  // [count, head width], with the scores' scale in them
  const RoundedQuery* rounded;

  float cap;

  float* room;     // [2, count, page count]
  float* ratings;  // [page count], to which each query's softmax over the pages' keys is added
  float* means;    // [2, head width], to which the pages' mean keys and values are added; or null
};

struct CompactKernels {
  // The heads are `stride` apart.
  void (*change_basis)(float* heads, size_t stride, int count, const float* matrix, const float* offset,
                       int width);
  void (*attend)(const CodedTask& task);
  void (*rate)(const RatingTask& task);
};

}  // namespace turing::cpu
