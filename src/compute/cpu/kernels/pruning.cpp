// Compiled once for each instruction set, under the name TURING_KERNELS.
#include "compute/cpu/kernels/elementwise.hpp"
#include "compute/cpu/pruning_kernels.hpp"

namespace turing::cpu {
namespace {

using Words = uint16_t __attribute__((vector_size(4 * kLanes)));

constexpr int kLine = 64;

void select(KeptSlice* kept, const float* values, const float* cutoffs, int slices) {
  for (const KeptSlice* end = kept + slices; kept < end; ++kept) {
    int count = 0;
    for (int i = 0; i < kSliceInputs; ++i, ++values, ++cutoffs) {
      kept->values[count] = *values;
      kept->columns[count] = i;
      count += __builtin_fabsf(*values) < *cutoffs ? 0 : 1;
    }
    kept->count = count;

    const auto at = [&](int i) __attribute__((always_inline)) {
      return kLaneNumbers < count - i ? load(kept->values + i) : F32{};
    };
    I32 magnitudes{}, sums{};  // as integers, where a NaN is largest and so reaches the scale
    for (int i = 0; i < kSliceInputs; i += kLanes)
      magnitudes = larger(magnitudes, bits_as<I32>(at(i)) & 0x7fffffff);
    const auto peak = bits_as<float>(reduce(magnitudes, larger));
    const float inverse = peak > 1e-30F ? 127 / peak : 0;
    for (int i = 0; i < kSliceInputs; i += kLanes) {
      const I32 codes = bits_as<I32>(bits_as<U32>(at(i) * inverse + kRounder) << 24) >> 24;
      const U32 twice = bits_as<U32>(codes) << 16 | (bits_as<U32>(codes) & 0xffff);
      std::memcpy(kept->codes + i, &twice, sizeof twice);
      sums += codes;
    }
    kept->scale = peak * (1.0F / 127);
    kept->code_sum = reduce(sums, plus);
  }
}

// One slice over a task's outputs.
struct Strip {
  const KeptSlice& kept;
  const Half* scales;
  const Half* offsets;
  const std::byte* columns[kSliceInputs];
};

// A 16-bit lane holds four codes, and is multiplied whole at each of four shifts. Modulo 2^16, one code's sum
// is then that of its shift less 16 times the next's, so no code is ever masked out.
template <bool HasOffsets>
TURING_INLINE void add_nibbles(float* totals, const Strip& strip, int tile, int word) {
  constexpr int kVectors = kLanes == 16 ? 1 : 2;
  const KeptSlice& kept = strip.kept;
  Words sums[kVectors][5] = {};
  for (int i = 0; i < kept.count; ++i) {
    const auto input = bits_as<Words>(broadcast(kept.codes[i]));
    TURING_UNROLL
    for (int v = 0; v < kVectors; ++v) {
      const auto codes = load_as<Words>(strip.columns[i] + tile * kLine + 4 * (word + v * kLanes));
      TURING_UNROLL
      for (int n = 0; n < 4; ++n) sums[v][n] += (codes >> 4 * n) * input;
    }
  }
  const auto centring = static_cast<uint16_t>(8 * kept.code_sum);
  const F32 unit = broadcast(kept.scale * 0x1p-16F), input_sum = broadcast(kept.scale * kept.code_sum);
  TURING_UNROLL
  for (int v = 0; v < kVectors; ++v) {
    TURING_UNROLL
    for (int n = 0; n < 4; ++n) {
      const auto pair = bits_as<U32>(sums[v][n] - (sums[v][n + 1] << 4) - centring);
      TURING_UNROLL
      for (int high = 0; high < 2; ++high) {
        const int at = tile * kColumnTile + 16 * (4 * high + n) + word + v * kLanes;
        const F32 dot = as_floats(bits_as<I32>(high == 0 ? pair << 16 : pair & 0xffff0000));
        const F32 scale = load(strip.scales + at);
        F32 total = multiply_add(dot * unit, scale, load(totals + at));
        if constexpr (HasOffsets)
          total =
              multiply_add(multiply_add(scale, broadcast(8.0F), load(strip.offsets + at)), input_sum, total);
        store(totals + at, total);
      }
    }
  }
}

TURING_INLINE void add_bytes(float* totals, const Strip& strip, int first) {
  F32 sums[8] = {};
  for (int i = 0; i < strip.kept.count; ++i) {
    const F32 input = broadcast(strip.kept.values[i]);
    const auto* codes = reinterpret_cast<const int8_t*>(strip.columns[i]) + first;
    TURING_UNROLL
    for (int v = 0; v < 8; ++v) sums[v] = multiply_add(as_floats(load(codes + v * kLanes)), input, sums[v]);
  }
  TURING_UNROLL
  for (int v = 0; v < 8; ++v) {
    const int at = first + v * kLanes;
    store(totals + at, multiply_add(sums[v], load(strip.scales + at), load(totals + at)));
  }
}

template <ElementType Type>
void accumulate(const ColumnTask& task) {
  constexpr int kBits = Type == ElementType::kQ8_0 ? 8 : 4;
  const ColumnLayout& layout = task.layout;
  for (int index = 0; index < task.count; ++index) {
    const std::byte* slice = task.slices + index * layout.slice_bytes;
    const Half* scales = reinterpret_cast<const Half*>(slice) + task.first_output;
    Strip strip{task.kept[index], scales, scales + layout.outputs, {}};
    const std::byte* codes = slice + layout.codes_at + task.first_output * kBits / 8;
    for (int i = 0; i < strip.kept.count; ++i)
      strip.columns[i] = codes + strip.kept.columns[i] * layout.column_stride;
    for (int tile = 0; tile < task.outputs / kColumnTile; ++tile) {
      if constexpr (kBits == 8) {
        for (int first = 0; first < kColumnTile; first += 8 * kLanes)
          add_bytes(task.totals, strip, tile * kColumnTile + first);
      } else {
        for (int word = 0; word < 16; word += 2 * kLanes)
          add_nibbles<Type == ElementType::kQ4_1>(task.totals, strip, tile, word);
      }
    }
  }
}

void accumulate(const ColumnTask& task) {
  if (task.layout.type == ElementType::kQ4_0) return accumulate<ElementType::kQ4_0>(task);
  if (task.layout.type == ElementType::kQ4_1) return accumulate<ElementType::kQ4_1>(task);
  accumulate<ElementType::kQ8_0>(task);
}

}  // namespace

extern const PruningKernels TURING_KERNELS{select, accumulate};

}  // namespace turing::cpu
