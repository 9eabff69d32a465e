// Compiled once for each instruction set, under the name TURING_KERNELS.
#include "compute/cpu/kernels/elementwise.hpp"
#include "compute/cpu/pruning_kernels.hpp"

namespace turing::cpu {
namespace {

using Words = uint16_t __attribute__((vector_size(4 * kLanes)));
using Bytes = uint8_t __attribute__((vector_size(4 * kLanes)));

constexpr int kLine = 64;
// How far ahead of each stream to fetch. Further, the processor's own prefetcher gets less done.
constexpr size_t kAhead = 10 * kLine;

void round_to_codes(KeptSlice& kept) {
  using Narrow = int16_t __attribute__((vector_size(2 * kLanes)));
  using Codes = int8_t __attribute__((vector_size(kLanes)));
  I32 magnitudes{}, sums{};  // as integers, where a NaN is largest and so reaches the scale
  for (int i = 0; i < kSliceInputs; i += kLanes)
    magnitudes = larger(magnitudes, load_as<I32>(kept.values + i) & 0x7fffffff);
  const auto peak = bits_as<float>(reduce(magnitudes, larger));
  const float inverse = peak > 1e-30F ? 127 / peak : 0;
  for (int i = 0; i < kSliceInputs; i += kLanes) {
    const I32 codes = bits_as<I32>(bits_as<U32>(load(kept.values + i) * inverse + kRounder) << 24) >> 24;
    const Codes bytes = __builtin_convertvector(__builtin_convertvector(codes, Narrow), Codes);
    std::memcpy(kept.codes + i, &bytes, sizeof bytes);
    sums += codes;
  }
  kept.scale = peak * (1.0F / 127);
  kept.code_sum = reduce(sums, plus);
}

void select(KeptSlice* kept, const float* values, const float* cutoffs, int slices) {
  for (const KeptSlice* end = kept + slices; kept < end;
       ++kept, values += kSliceInputs, cutoffs += kSliceInputs) {
    uint8_t columns[kSliceInputs];
    int count = 0;
    for (int i = 0; i < kSliceInputs; ++i) {
      columns[count] = i;
      count += __builtin_fabsf(values[i]) < cutoffs[i] ? 0 : 1;
    }
    const int turns = (count + kColumnStreams - 1) / kColumnStreams;
    *kept = {};
    kept->turns = turns;
    for (int turn = 0; turn < turns; ++turn) {
      TURING_UNROLL
      for (int stream = 0; stream < kColumnStreams; ++stream) {
        const int from = stream * turns + turn, column = columns[smaller(from, count - 1)];
        kept->columns[turn * kColumnStreams + stream] = column;
        kept->values[turn * kColumnStreams + stream] = from < count ? values[column] : 0;
      }
    }
    round_to_codes(*kept);
  }
}

// Alternates the bytes of `a` and `b`, from one half of every 16.
template <int Part, int... Byte>
TURING_INLINE Words interleave(Bytes a, Bytes b, std::integer_sequence<int, Byte...>) {
  return bits_as<Words>(
      __builtin_shufflevector(a, b, (Byte / 16 * 16 + 8 * Part + Byte % 16 / 2 + Byte % 2 * 4 * kLanes)...));
}

// In each lane, two small codes times two signed inputs.
TURING_INLINE Words pair_products(Words codes, Words inputs) {
#if defined(TURING_ISA_avx512)
  return bits_as<Words>(_mm512_maddubs_epi16(bits_as<__m512i>(codes), bits_as<__m512i>(inputs)));
#elif defined(TURING_ISA_avxvnni) || defined(TURING_ISA_avx2)
  return bits_as<Words>(_mm256_maddubs_epi16(bits_as<__m256i>(codes), bits_as<__m256i>(inputs)));
#else
  return (codes & 0xff) * bits_as<Words>(bits_as<I16>(inputs << 8) >> 8) +
         (codes >> 8) * bits_as<Words>(bits_as<I16>(inputs) >> 8);
#endif
}

using Streams = const std::byte* [kColumnStreams];

// A slice's sums are kept modulo 2^16, which holds them once the codes are centred. They lie as
// [line, half, nibble], with a line's worth of bytes each.
template <bool HasOffsets>
struct Nibbles {
  Words inputs[kColumnStreams / 2];

  TURING_INLINE Nibbles(const KeptSlice& kept, int first) {
    TURING_UNROLL
    for (int pair = 0; pair < kColumnStreams / 2; ++pair)
      inputs[pair] = load_as<uint16_t>(kept.codes + first + 2 * pair) - Words{};
  }

  TURING_INLINE void add_line(float* sums, const Streams& columns, size_t at) const {
    constexpr std::make_integer_sequence<int, 4 * kLanes> kBytes{};
    TURING_UNROLL
    for (int word = 0; word < 16; word += kLanes) {
      Words own[4];
      TURING_UNROLL
      for (int i = 0; i < 4; ++i) own[i] = load_as<Words>(sums + at + 16 * i + word);
      TURING_UNROLL
      for (int pair = 0; pair < kColumnStreams / 2; ++pair) {
        const auto a = load_as<Bytes>(columns[2 * pair] + at + 4 * word),
                   b = load_as<Bytes>(columns[2 * pair + 1] + at + 4 * word);
        const Words halves[] = {interleave<0>(a, b, kBytes), interleave<1>(a, b, kBytes)};
        TURING_UNROLL
        for (int i = 0; i < 4; ++i)
          own[i] += pair_products(halves[i / 2] >> i % 2 * 4 & 0x0f0f, inputs[pair]);
      }
      TURING_UNROLL
      for (int i = 0; i < 4; ++i) store(sums + at + 16 * i + word, bits_as<F32>(own[i]));
    }
  }

  static TURING_INLINE void finish(float* totals, float* sums, const Half* scales, const Half* coming,
                                   int outputs, const KeptSlice& kept) {
    const auto centring = static_cast<uint16_t>(8 * kept.code_sum);
    const F32 unit = broadcast(kept.scale * 0x1p-16F), input_sum = broadcast(kept.scale * kept.code_sum);
    for (int first = 0; first < outputs; first += 32, sums += 16) {
      __builtin_prefetch(coming + first, 0, 2);
      if constexpr (HasOffsets) __builtin_prefetch(coming + outputs + first, 0, 2);
      TURING_UNROLL
      for (int word = 0; word < 16; word += kLanes) {
        const auto pair = bits_as<U32>(load_as<Words>(sums + word) - centring);
        store(sums + word, F32{});
        TURING_UNROLL
        for (int odd = 0; odd < 2; ++odd) {
          const int at = first + 16 * odd + word;
          const F32 dot = as_floats(bits_as<I32>(odd == 0 ? pair << 16 : pair & 0xffff0000));
          const F32 scale = load(scales + at);
          F32 total = multiply_add(dot * unit, scale, load(totals + at));
          if constexpr (HasOffsets)
            total = multiply_add(multiply_add(scale, broadcast(8.0F), load(scales + outputs + at)), input_sum,
                                 total);
          store(totals + at, total);
        }
      }
    }
  }
};

struct WholeBytes {
  F32 inputs[kColumnStreams];

  TURING_INLINE WholeBytes(const KeptSlice& kept, int first) {
    TURING_UNROLL
    for (int stream = 0; stream < kColumnStreams; ++stream)
      inputs[stream] = broadcast(kept.values[first + stream]);
  }

  TURING_INLINE void add_line(float* sums, const Streams& columns, size_t at) const {
    TURING_UNROLL
    for (int i = 0; i < kLine; i += kLanes) {
      F32 sum = load(sums + at + i);
      TURING_UNROLL
      for (int stream = 0; stream < kColumnStreams; ++stream) {
        const auto* codes = reinterpret_cast<const int8_t*>(columns[stream] + at + i);
        sum = multiply_add(as_floats(load(codes)), inputs[stream], sum);
      }
      store(sums + at + i, sum);
    }
  }

  static TURING_INLINE void finish(float* totals, float* sums, const Half* scales, const Half* coming,
                                   int outputs, const KeptSlice&) {
    for (int i = 0; i < outputs; i += kLanes) {
      __builtin_prefetch(coming + i, 0, 2);
      store(totals + i, multiply_add(load(sums + i), load(scales + i), load(totals + i)));
      store(sums + i, F32{});
    }
  }
};

template <class Format>
void accumulate(const ColumnTask& task) {
  const ColumnLayout layout = task.layout;
  const size_t bytes = layout.column_bytes, ahead = smaller(kAhead, bytes);
  float* const sums = task.sums;
  const auto find = [&](Streams & streams, int slice, int turn) __attribute__((always_inline)) {
    const std::byte* codes = task.slices + layout.codes_at(slice);
    TURING_UNROLL
    for (int i = 0; i < kColumnStreams; ++i)
      streams[i] = codes + task.kept[slice].columns[turn * kColumnStreams + i] * bytes;
  };
  for (int slice = 0; slice < task.count; ++slice) {
    const KeptSlice& kept = task.kept[slice];
    for (int turn = 0; turn < kept.turns; ++turn) {
      const Format format(kept, turn * kColumnStreams);
      Streams columns, next;
      find(columns, slice, turn);
      turn + 1 < kept.turns ? find(next, slice, turn + 1) : find(next, smaller(slice + 1, task.known - 1), 0);
      const auto add_lines = [&](size_t begin, size_t end, const Streams& coming, size_t from)
          __attribute__((always_inline)) {
        for (size_t at = begin; at < end; at += kLine, from += kLine) {
          TURING_UNROLL
          for (const std::byte* column : coming) __builtin_prefetch(column + from);
          format.add_line(sums, columns, at);
        }
      };
      add_lines(0, bytes - ahead, columns, ahead);
      add_lines(bytes - ahead, bytes, next, 0);
    }
    if ((slice + 1) % layout.run != 0 && slice + 1 < task.count) continue;
    // The next run's scales are fetched meanwhile, or memory would idle.
    const auto scales_of = [&](int index) __attribute__((always_inline)) {
      return reinterpret_cast<const Half*>(task.slices + layout.scales_at(index));
    };
    Format::finish(task.totals, sums, scales_of(slice), scales_of(smaller(slice + 1, task.known - 1)),
                   layout.outputs, kept);
  }
}

void accumulate(const ColumnTask& task) {
  if (task.layout.type == ElementType::kQ4_0) return accumulate<Nibbles<false>>(task);
  if (task.layout.type == ElementType::kQ4_1) return accumulate<Nibbles<true>>(task);
  accumulate<WholeBytes>(task);
}

}  // namespace

extern const PruningKernels TURING_KERNELS{select, accumulate};

}  // namespace turing::cpu
