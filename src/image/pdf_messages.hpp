#pragma once

#include <cstdint>

#include "image/geometry.hpp"

// What passes between `PdfReader` and its worker, as plain bytes: the limits, and then questions and answers
// in turn.
namespace turing::image {

struct PdfLimits {
  int64_t page_milliseconds = 20'000;   // of processor time, for one question
  int64_t wall_milliseconds = 120'000;  // for one question
  int64_t total_seconds = 300;          // of processor time
  int64_t bytes = 1'000'000'000;        // of address space, beside the file
};

// The file follows, unless it is that of the last question.
struct PdfQuestion {
  uint64_t file_bytes;
  double scale;
  int32_t page;
  int32_t wants_pixels;
};

// The error follows, or else the pixels if they were wanted.
struct PdfAnswer {
  Size size;
  int32_t pages = 0;
  uint32_t error_bytes = 0;
};

// The worker's exit status. An overrun of time ends it by SIGPROF for a page, or by SIGXCPU in total.
inline constexpr int kPdfOutOfMemory = 3;

}  // namespace turing::image
