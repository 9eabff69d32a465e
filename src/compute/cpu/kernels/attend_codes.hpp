#pragma once

#include "compute/cpu/compact_kernels.hpp"
#include "compute/cpu/kernels/segment_softmax.hpp"

// Attention as integer dot products, straight from packed codes. Each band goes through a segment's pages,
// and fetches the same band of the next segment.
namespace turing::cpu {
namespace {

using codes::kBandLines, codes::kBandWidth, codes::kLineBytes;

inline constexpr int kCodedTile = 4;
inline constexpr int kLineVectors = kLineBytes / sizeof(U32);

using Dots = int32_t[kSegmentTokens];

// One query's weights, times the values' scales, as `step * code` with a step for each page.
struct Weights {
  uint32_t groups[kSegmentPages][kBandLines];
  float steps[kSegmentPages];
  int32_t offsets8[kSegmentPages];  // -128 * the sum of the codes
};

// One line of a part, in each of a segment's pages.
struct Lines {
  const std::byte* at(int page) const { return first + pages[page] * stride; }

  template <int Count>
  TURING_INLINE const std::byte* read(int page) const {
    TURING_UNROLL
    for (int line = 0; line < Count; ++line)
      __builtin_prefetch(at(page + kSegmentPages) + line * kLineBytes, 0, 2);
    return at(page);
  }

  const std::byte* first;
  size_t stride;
  const int32_t* pages;
};

constexpr uint32_t low_bits_of_each_byte(int count) { return ((1U << count) - 1) * 0x01010101; }

template <int Bits>
TURING_INLINE U32 unpack(const std::byte* band, int line, int vector) {
  const std::byte* from = band + line * Bits / 8 * kLineBytes + vector * sizeof(U32);
  const int shift = line * Bits % 8, here = smaller(8 - shift, Bits);
  const U32 low = load_as<U32>(from) >> shift & low_bits_of_each_byte(here);
  if (here == Bits) return low;
  return low | (load_as<U32>(from + kLineBytes) & low_bits_of_each_byte(Bits - here)) << here;
}

// `ByteDot` empties its narrow sums after a run of groups, which grows as its bits shrink. Hence the least
// bits here and for values.
template <int Bits, int Count>
__attribute__((noinline)) void add_key_band(Dots* dots, Lines lines, TileRange range,
                                            const RoundedQuery* queries, int band) {
  constexpr int kGroups = kBandLines / 2;
  for (int page = range.first_page(); page < range.end_page(); ++page) {
    const std::byte* packed = lines.read<Bits>(page);
    for (int vector = 0; vector < kLineVectors; ++vector) {
      ByteDot<larger(Bits, 5)> sums[Count][2];
      TURING_UNROLL
      for (int i = 0; i < 2 * Count; ++i)
        sums[i / 2][i % 2].start(Bits == 8 ? queries[i / 2].offsets8[band] : 0);
      TURING_UNROLL
      for (int group = 0; group < kGroups; ++group) {
        const U32 early = unpack<Bits>(packed, group, vector),
                  late = unpack<Bits>(packed, kGroups + group, vector);
        TURING_UNROLL
        for (int r = 0; r < Count; ++r) {
          const U32 inputs = broadcast(queries[r].groups[band * kGroups + group]);
          sums[r][0].add(early, inputs, group);
          sums[r][1].add(late, inputs, group);
        }
      }
      TURING_UNROLL
      for (int i = 0; i < 2 * Count; ++i) {
        int32_t* to = dots[i / 2] + page * kPageTokens + i % 2 * kPageTokens / 2 + vector * kLanes;
        const I32 sum = load_as<I32>(to) + sums[i / 2][i % 2].finish(0);
        std::memcpy(to, &sum, sizeof sum);
      }
    }
  }
}

template <int Bits, int Count>
__attribute__((noinline)) void add_value_band(float* out, int width, Lines lines, TileRange range,
                                              const Weights* weights) {
  for (int page = range.first_page(); page < range.end_page(); ++page) {
    const std::byte* packed = lines.read<Bits>(page);
    ByteDot<larger(Bits, 4)> sums[Count][kLineVectors];
    TURING_UNROLL
    for (int i = 0; i < Count * kLineVectors; ++i)
      sums[i / kLineVectors][i % kLineVectors].start(Bits == 8 ? weights[i / kLineVectors].offsets8[page]
                                                               : 0);
    TURING_UNROLL
    for (int group = 0; group < kBandLines; ++group) {
      U32 unpacked[kLineVectors];
      TURING_UNROLL
      for (int vector = 0; vector < kLineVectors; ++vector)
        unpacked[vector] = unpack<Bits>(packed, group, vector);
      TURING_UNROLL
      for (int r = 0; r < Count; ++r) {
        const U32 inputs = broadcast(weights[r].groups[page][group]);
        TURING_UNROLL
        for (int vector = 0; vector < kLineVectors; ++vector)
          sums[r][vector].add(unpacked[vector], inputs, group);
      }
    }
    TURING_UNROLL
    for (int i = 0; i < Count * kLineVectors; ++i) {
      const int r = i / kLineVectors, vector = i % kLineVectors;
      float* to = out + r * width + vector * kLanes;
      store(to,
            multiply_add(as_floats(sums[r][vector].finish(0)), broadcast(weights[r].steps[page]), load(to)));
    }
  }
}

// Calls `body.operator()<bits>(band, lines)` for each band that has any.
template <class Body>
TURING_INLINE void for_each_band(const CodedTask& task, const CodedPart& part, const Body& body) {
  Lines lines{part.first + kLineBytes, part.stride, task.pages};
  for (int band = 0; band < task.bands; lines.first += part.bits[band++] * kLineBytes) {
    const auto among = [&]<int... Bits>() {
      ((part.bits[band] == Bits ? body.template operator()<Bits>(band, lines) : void()), ...);
    };
    among.template operator()<2, 3, 4, 5, 6, 8>();
  }
}

// Multiplies each token's number by its scale.
template <int Count, class Number>
TURING_INLINE void scale_tokens(Scores* scores, const CodedTask& task, const CodedPart& part, TileRange range,
                                const Number& number) {
  const Lines lines{part.first, part.stride, task.pages};
  for (int page = range.first_page(); page < range.end_page(); ++page) {
    const auto* scales = reinterpret_cast<const Half*>(lines.read<1>(page));
    for (int i = 0; i < kPageTokens; i += kLanes) {
      const F32 scale = load(scales + i);
      const int token = page * kPageTokens + i;
      TURING_UNROLL
      for (int r = 0; r < Count; ++r) store(scores[r] + token, number(r, token) * scale);
    }
  }
}

// Of numbers from 0 to 127.
TURING_INLINE void store_bytes(uint32_t* to, const I32 (&levels)[kPageTokens / kLanes]) {
#if defined(TURING_ISA_avxvnni) || defined(TURING_ISA_avx2)
  // The compiler would narrow each vector alone, in five times the operations.
  const auto pair = [&](int first) {
    return _mm256_packs_epi32(bits_as<__m256i>(levels[first]), bits_as<__m256i>(levels[first + 1]));
  };
  const auto words = bits_as<U32>(_mm256_packs_epi16(pair(0), pair(2)));
  const U32 ordered = __builtin_shufflevector(words, words, 0, 4, 1, 5, 2, 6, 3, 7);
  std::memcpy(to, &ordered, sizeof ordered);
#else
  using Words = int16_t __attribute__((vector_size(2 * kLanes)));
  using Bytes = int8_t __attribute__((vector_size(kLanes)));
  TURING_UNROLL
  for (const I32& own : levels) {
    const Bytes bytes = __builtin_convertvector(__builtin_convertvector(own, Words), Bytes);
    std::memcpy(to + (&own - levels) * kLanes / 4, &bytes, sizeof bytes);
  }
#endif
}

// Returns the sum of what the codes stand for. It goes through the pages twice, so that no chain is long.
inline float round_weights(Weights& out, const float* weights, TileRange range) {
  float inverses[kSegmentPages];
  for (int page = range.first_page(); page < range.end_page(); ++page) {
    I32 peaks{};  // as integers, where a NaN is largest and so reaches the step
    TURING_UNROLL
    for (int i = 0; i < kPageTokens; i += kLanes)
      peaks = larger(peaks, load_as<I32>(weights + page * kPageTokens + i) & 0x7fffffff);
    const auto peak = bits_as<float>(reduce(peaks, larger));
    inverses[page] = peak > 1e-30F ? 127 / peak : 0;
    out.steps[page] = peak * (codes::kUnit / 127);
  }
  float total = 0;
  for (int page = range.first_page(); page < range.end_page(); ++page) {
    I32 levels[kPageTokens / kLanes], sums{};
    TURING_UNROLL
    for (int v = 0; v < kPageTokens / kLanes; ++v) {
      const F32 own = load(weights + page * kPageTokens + v * kLanes);
      levels[v] = bits_as<I32>(multiply_add(own, broadcast(inverses[page]), broadcast(kRounder))) & 127;
      sums += levels[v];
    }
    store_bytes(out.groups[page], levels);
    const int32_t sum = reduce(sums, plus);
    out.offsets8[page] = -128 * sum;
    total += out.steps[page] * sum;
  }
  return total;
}

template <int Count>
void attend_coded_tile(const CodedTask& task, int first) {
  const RoundedQuery* queries = task.queries + first;
  const TileRange range(task.visible + first, Count);

  alignas(64) Dots dots[Count] = {};
  for_each_band(task, task.keys, [&]<int Bits>(int band, Lines lines) {
    add_key_band<Bits, Count>(dots, lines, range, queries, band);
  });
  alignas(64) Scores scores[Count];
  scale_tokens<Count>(scores, task, task.keys, range, [&](int r, int token) {
    return (as_floats(load_as<I32>(dots[r] + token)) - queries[r].middle) * queries[r].scale;
  });
  for (int r = 0; r < Count; ++r)
    task.totals[first + r] = weigh_scores<true>(range, task.visible[first + r], task.cap, scores[r]);

  scale_tokens<Count>(scores, task, task.values, range,
                      [&](int r, int token) { return load(scores[r] + token); });
  Weights weights[Count];
  float* sums = task.sums + first * task.value_width;
  for (int r = 0; r < Count; ++r) {
    const float total = round_weights(weights[r], scores[r], range);
    for (int i = 0; i < task.value_width; i += kLanes) {
      const float middle = i < task.bands * kBandWidth ? task.value_middles[i / kBandWidth] : 0;
      store(sums + r * task.value_width + i, broadcast(-total * middle));
    }
  }
  for_each_band(task, task.values, [&]<int Bits>(int band, Lines lines) {
    add_value_band<Bits, Count>(sums + band * kBandWidth, task.value_width, lines, range, weights);
  });
}

inline void attend_codes(const CodedTask& task) {
  for (int first = 0; first < task.count; first += kCodedTile)
    with_count<kCodedTile>(task.count - first, [&]<int Count>() { attend_coded_tile<Count>(task, first); });
}

}  // namespace
}  // namespace turing::cpu
