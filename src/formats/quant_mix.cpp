#include "formats/quant_mix.hpp"

#include <algorithm>
#include <cctype>

#include "base/error.hpp"
#include "base/text.hpp"

namespace turing {
namespace {

using enum ElementType;

constexpr QuantMix kMixes[] = {
    {"Q2_K", kQ2_K, kQ4_K, kQ6_K, 10},
    {"Q3_K_S", kQ3_K, kQ3_K, kQ6_K, 11},
    {"Q3_K_M", kQ3_K, kQ5_K, kQ6_K, 12},
    {"IQ4_XS", kIQ4_XS, kIQ4_XS, kQ6_K, 30},
    {"IQ4_NL", kIQ4_NL, kIQ4_NL, kQ6_K, 25},
    {"Q4_0", kQ4_0, kQ4_0, kQ6_K, 2},
    {"Q4_1", kQ4_1, kQ4_1, kQ6_K, 3},
    {"Q4_K", kQ4_K, kQ4_K, kQ6_K, 14},
    {"Q4_K_S", kQ4_K, kQ4_K, kQ6_K, 14},
    {"Q4_K_M", kQ4_K, kQ6_K, kQ6_K, 15},
    {"Q5_0", kQ5_0, kQ5_0, kQ6_K, 8},
    {"Q5_1", kQ5_1, kQ5_1, kQ6_K, 9},
    {"Q5_K_S", kQ5_K, kQ5_K, kQ6_K, 16},
    {"Q5_K_M", kQ5_K, kQ6_K, kQ6_K, 17},
    {"Q6_K", kQ6_K, kQ6_K, kQ6_K, 18},
    {"Q8_0", kQ8_0, kQ8_0, kQ8_0, 7},
    {"F16", kF16, kF16, kF16, 1},
    {"BF16", kBF16, kBF16, kBF16, 32},
};

// For rows that are not whole blocks of 256: a type with blocks of 32 that loses no more.
ElementType in_small_blocks(ElementType type) {
  switch (type) {
    case kQ2_K:
    case kQ3_K:
    case kIQ4_XS: return kIQ4_NL;
    case kQ4_K: return kQ5_0;
    case kQ5_K: return kQ5_1;
    case kQ6_K: return kQ8_0;
    default: return type;
  }
}

}  // namespace

// The layers that Q4_K_M files keep finer: an eighth at each end and every third between.
Sensitivity layer_sensitivity(int layer, int layers) {
  const bool high = layer < layers / 8 || layer >= 7 * layers / 8 || (layer - layers / 8) % 3 == 2;
  return high ? Sensitivity::kHigh : Sensitivity::kOrdinary;
}

ElementType QuantMix::type_for(Sensitivity sensitivity, ElementType stored, int columns) const {
  if (sensitivity == Sensitivity::kAsStored) return stored;
  ElementType type = sensitivity == Sensitivity::kHead   ? head
                     : sensitivity == Sensitivity::kHigh ? high
                                                         : ordinary;
  if (sensitivity == Sensitivity::kVision && is_quantised(type)) type = kQ8_0;
  const auto fits = [&] { return columns % info(type).block_size == 0; };
  if (!fits()) type = in_small_blocks(type);
  if (!fits()) return stored;
  // Rounding a second time only loses, unless it also saves memory.
  if (is_quantised(stored) && stored_bytes(type, columns) >= stored_bytes(stored, columns)) return stored;
  return type;
}

const QuantMix& find_quant_mix(std::string_view name) {
  const auto same_letter = [](unsigned char given, char known) { return std::toupper(given) == known; };
  std::string known;
  for (const QuantMix& mix : kMixes) {
    if (std::ranges::equal(name, mix.name, same_letter)) return mix;
    known += fmt::format(" {}", mix.name);
  }
  fail("cannot quantise to {}; the choices are:{}", printable(name), known);
}

}  // namespace turing
