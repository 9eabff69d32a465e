#pragma once

#include "stem/kernels/codes.hpp"
#include "stem/strip.hpp"

namespace turing::stem {
namespace {

// A vector of a line of pixels from `x` on, with zeros beyond the line's ends.
inline __attribute__((noinline)) F32 load_padded(const float* line, int x, int width) {
  F32 pixels{};
  for (int lane = larger(0, -x); lane < smaller(kLanes, width - x); ++lane) pixels[lane] = line[x + lane];
  return pixels;
}

// Patches that lie side by side in one image.
struct Run {
  const float* image;
  int top;  // of the first, in pixels; negative in the padding
  int left;
  int first;  // in the strip
  int count;
};

// Goes a line of pixels at a time, so that memory is read in order. A vector that overruns one line of a
// patch is overwritten by the next.
template <class Value, bool Mixed>
void gather_run(const Strip& strip, const Run run) {
  const int kernel = strip.stem.kernel, stride = strip.stem.stride;
  const int height = strip.images.height, width = strip.images.width;
  const size_t area = static_cast<size_t>(height) * width;
  const size_t row_step = strip.patches[0].stride / sizeof(Value);
  const F32 gain = broadcast(sizeof(Value) == 1 ? *strip.stem.gain : 1);
  F32 mix[kPlanes * kPlanes] = {};
  Value* planes[kPlanes];
  TURING_UNROLL
  for (int i = 0; Mixed && i < kPlanes * kPlanes; ++i) mix[i] = broadcast(strip.stem.colour[i]);
  TURING_UNROLL
  for (int p = 0; p < kPlanes; ++p)
    planes[p] = reinterpret_cast<Value*>(strip.patches[p].data) + run.first * row_step;

  for (int y = 0; y < kernel; ++y) {
    const bool inside = run.top + y >= 0 && run.top + y < height;
    const float* line = run.image + static_cast<size_t>(inside ? run.top + y : 0) * width;
    const int length = inside ? width : 0;
    for (int i = 0; i < kernel; i += kLanes) {
      for (int patch = 0; patch < run.count; ++patch) {
        const int x = run.left + patch * stride + i;
        F32 colours[kPlanes];
        if (__builtin_expect(x >= 0 && x + kLanes <= length, 1)) {
          TURING_UNROLL
          for (int c = 0; c < kPlanes; ++c) colours[c] = load(line + c * area + x);
        } else {
          TURING_UNROLL
          for (int c = 0; c < kPlanes; ++c) colours[c] = load_padded(line + c * area, x, length);
        }
        TURING_UNROLL
        for (int p = 0; p < kPlanes; ++p) {
          const F32* row = mix + p * kPlanes;
          const F32 plane =
              Mixed ? multiply_add(row[2], colours[2], multiply_add(row[1], colours[1], row[0] * colours[0]))
                    : colours[p];
          put(planes[p] + patch * row_step + y * kernel + i, sizeof(Value) == 1 ? plane * gain : plane);
        }
      }
    }
  }
  if (sizeof(Value) == 1 && kernel % 2 != 0) {  // the last group of four is not full
    for (Value* plane : planes) {
      for (int patch = 0; patch < run.count; ++patch) put(plane + patch * row_step + kernel * kernel, F32{});
    }
  }
}

// Fills `strip.patches`.
template <class Value>
void gather(const Strip& strip) {
  const Stem& stem = strip.stem;
  const size_t image_size = static_cast<size_t>(kPlanes) * strip.images.height * strip.images.width;
  for (int done = 0; done < strip.count;) {
    const int64_t grid_row = (strip.first + done) / strip.grid_columns;
    const auto column = static_cast<int>((strip.first + done) % strip.grid_columns);
    const Run run{.image = strip.images.pixels + grid_row / strip.grid_rows * image_size,
                  .top = static_cast<int>(grid_row % strip.grid_rows) * stem.stride - stem.padding,
                  .left = column * stem.stride - stem.padding,
                  .first = done,
                  .count = smaller(strip.count - done, strip.grid_columns - column)};
    (stem.colour != nullptr ? gather_run<Value, true> : gather_run<Value, false>)(strip, run);
    done += run.count;
  }
}

}  // namespace
}  // namespace turing::stem
