// Both passes are one kernel, a weighted sum of lines of bytes. To go across, a band of rows is transposed,
// so that each column of its pixels is such a line.
#include "image/resample.hpp"

#include <algorithm>
#include <array>
#include <cstring>
#include <optional>

#ifdef __SSE2__
#include <emmintrin.h>
#endif

namespace turing::image {
namespace {

constexpr int kLanes = 16;  // bytes in a vector, and so rows in a band
using Bytes = uint8_t __attribute__((vector_size(kLanes)));

// `count` is at most `kLanes`.
void blend_some(const uint8_t* line, size_t stride, const Taps& taps, uint8_t* out, size_t count) {
  std::array<int32_t, kLanes> sums;
  sums.fill(1 << (taps.shift - 1));
  for (size_t tap = 0; tap < taps.weights.size(); ++tap) {
    for (size_t i = 0; i < count; ++i) sums[i] += taps.weights[tap] * line[tap * stride + i];
  }
  for (size_t i = 0; i < count; ++i) out[i] = std::clamp(sums[i] >> taps.shift, 0, 255);
}

#ifdef __SSE2__
// Two lines at a time, with the instruction that multiplies pairs and adds them.
void blend_vector(const uint8_t* line, size_t stride, const Taps& taps, uint8_t* out) {
  const __m128i zero = _mm_setzero_si128(), half = _mm_set1_epi32(1 << (taps.shift - 1));
  __m128i sums[] = {half, half, half, half};
  const auto load = [&](size_t tap) {
    return _mm_loadu_si128(reinterpret_cast<const __m128i*>(line + tap * stride));
  };
  const auto add = [&](__m128i one, __m128i other, __m128i weights) {
    const __m128i low = _mm_unpacklo_epi8(one, other), high = _mm_unpackhi_epi8(one, other);
    const __m128i pairs[] = {_mm_unpacklo_epi8(low, zero), _mm_unpackhi_epi8(low, zero),
                             _mm_unpacklo_epi8(high, zero), _mm_unpackhi_epi8(high, zero)};
    for (int i = 0; i < 4; ++i) sums[i] = _mm_add_epi32(sums[i], _mm_madd_epi16(pairs[i], weights));
  };
  size_t tap = 0;
  for (; tap + 1 < taps.weights.size(); tap += 2)
    add(load(tap), load(tap + 1), _mm_shuffle_epi32(_mm_loadu_si32(&taps.weights[tap]), 0));
  if (tap < taps.weights.size()) add(load(tap), zero, _mm_set1_epi16(taps.weights[tap]));
  for (__m128i& sum : sums) sum = _mm_sra_epi32(sum, _mm_cvtsi32_si128(taps.shift));
  _mm_storeu_si128(reinterpret_cast<__m128i*>(out),
                   _mm_packus_epi16(_mm_packs_epi32(sums[0], sums[1]), _mm_packs_epi32(sums[2], sums[3])));
}
#else
void blend_vector(const uint8_t* line, size_t stride, const Taps& taps, uint8_t* out) {
  blend_some(line, stride, taps, out, kLanes);
}
#endif

// `line` is the first of the taps', and the others follow it at each `stride`.
void blend(const uint8_t* line, size_t stride, Taps taps, uint8_t* out, size_t bytes) {
  size_t at = 0;
  for (; at + kLanes <= bytes; at += kLanes) blend_vector(line + at, stride, taps, out + at);
  if (at < bytes) blend_some(line + at, stride, taps, out + at, bytes - at);
}

// Four perfect shuffles of a square's rows transpose it.
void transpose_square(const uint8_t* in, size_t in_stride, uint8_t* out, size_t out_stride) {
  Bytes rows[kLanes], next[kLanes];
  for (int i = 0; i < kLanes; ++i) std::memcpy(&rows[i], in + i * in_stride, kLanes);
  for (int round = 0; round < 4; ++round) {
    for (size_t i = 0; i < kLanes / 2; ++i) {
      const Bytes a = rows[i], b = rows[i + kLanes / 2];
      next[2 * i] = __builtin_shufflevector(a, b, 0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23);
      next[2 * i + 1] =
          __builtin_shufflevector(a, b, 8, 24, 9, 25, 10, 26, 11, 27, 12, 28, 13, 29, 14, 30, 15, 31);
    }
    for (int i = 0; i < kLanes; ++i) rows[i] = next[i];
  }
  for (int i = 0; i < kLanes; ++i) std::memcpy(out + i * out_stride, &rows[i], kLanes);
}

void transpose(const uint8_t* in, size_t in_stride, size_t rows, size_t columns, uint8_t* out,
               size_t out_stride) {
  for (size_t top = 0; top < rows; top += kLanes) {
    for (size_t left = 0; left < columns; left += kLanes) {
      const size_t bottom = std::min(top + kLanes, rows), right = std::min(left + kLanes, columns);
      if (bottom - top == kLanes && right - left == kLanes) {
        transpose_square(in + top * in_stride + left, in_stride, out + left * out_stride + top, out_stride);
        continue;
      }
      for (size_t y = top; y < bottom; ++y) {
        for (size_t x = left; x < right; ++x) out[x * out_stride + y] = in[y * in_stride + x];
      }
    }
  }
}

// A region's rows at their new width. They are made as they are asked for, and only the last few are kept.
class Rows {
 public:
  // No more than `most_at_once` are asked for together.
  Rows(const Bitmap& picture, Region region, int width, Filter filter, int most_at_once)
      : source_stride_(size_t{3} * picture.width),
        source_(&picture.rgb[region.top * source_stride_ + size_t{3} * region.left]),
        from_(region.size),
        width_(width) {
    if (width == from_.width) return;
    weights_.emplace(filter, from_.width, width);
    columns_.resize(kColumnBytes * from_.width);
    blended_.resize(kColumnBytes * width);
    capacity_ = 2 * most_at_once + 4 * kLanes;
    kept_.resize(capacity_ * stride());
  }

  size_t stride() const { return weights_ ? size_t{3} * width_ : source_stride_; }

  // `first` never goes back, and never skips a row.
  const uint8_t* get(int first, int count) {
    if (!weights_) return source_ + first * source_stride_;
    while (end_ < first + count) {
      if (end_ + kLanes > begin_ + capacity_) {
        std::memmove(kept(begin_), kept(first), (end_ - first) * stride());
        begin_ = first;
      }
      add_band();
    }
    return kept(first);
  }

 private:
  static constexpr size_t kColumnBytes = size_t{3} * kLanes;

  uint8_t* kept(int row) { return kept_.data() + (row - begin_) * stride(); }

  void add_band() {
    const int rows = std::min(kLanes, from_.height - end_);
    transpose(source_ + end_ * source_stride_, source_stride_, rows, size_t{3} * from_.width, columns_.data(),
              kLanes);
    for (int x = 0; x < width_; ++x) {
      const Taps taps = (*weights_)[x];
      blend(&columns_[taps.first * kColumnBytes], kColumnBytes, taps, &blended_[x * kColumnBytes],
            kColumnBytes);
    }
    transpose(blended_.data(), kLanes, stride(), rows, kept(end_), stride());
    end_ += rows;
  }

  size_t source_stride_;
  const uint8_t* source_;
  Size from_;
  int width_;
  std::optional<AxisWeights> weights_;  // absent if the width stays
  std::vector<uint8_t> columns_;        // a band: [old width, 3, kLanes]
  std::vector<uint8_t> blended_;        // [new width, 3, kLanes]
  std::vector<uint8_t> kept_;           // rows from `begin_` to `end_`
  int capacity_ = 0;
  int begin_ = 0;
  int end_ = 0;
};

}  // namespace

Bitmap resample(const Bitmap& picture, Region region, Size size, Filter filter) {
  const size_t row_bytes = size_t{3} * size.width;
  Bitmap result{size.width, size.height, std::vector<uint8_t>(row_bytes * size.height)};
  if (size.height == region.size.height) {
    Rows rows(picture, region, size.width, filter, 1);
    for (int y = 0; y < size.height; ++y) std::memcpy(&result.rgb[y * row_bytes], rows.get(y, 1), row_bytes);
    return result;
  }
  const AxisWeights weights(filter, region.size.height, size.height);
  Rows rows(picture, region, size.width, filter, weights.most_taps());
  for (int y = 0; y < size.height; ++y) {
    const Taps taps = weights[y];
    const uint8_t* first = rows.get(taps.first, static_cast<int>(taps.weights.size()));
    blend(first, rows.stride(), taps, &result.rgb[y * row_bytes], row_bytes);
  }
  return result;
}

}  // namespace turing::image
