#include "formats/quant_mix.hpp"

#include <algorithm>
#include <cctype>

#include "base/error.hpp"
#include "base/text.hpp"

namespace turing {
namespace {

using enum ElementType;

constexpr QuantMix kMixes[] = {
    {"Q4_0", kQ4_0, kQ4_0, kQ6_K}, {"Q5_0", kQ5_0, kQ5_0, kQ6_K},   {"Q8_0", kQ8_0, kQ8_0, kQ8_0},
    {"Q4_K", kQ4_K, kQ4_K, kQ6_K}, {"Q4_K_M", kQ4_K, kQ6_K, kQ6_K}, {"Q6_K", kQ6_K, kQ6_K, kQ6_K},
    {"F16", kF16, kF16, kF16},     {"BF16", kBF16, kBF16, kBF16},
};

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
  const auto fits = [&] { return columns % info(type).block_size == 0; };
  if (type == kQ4_K && !fits()) type = kQ5_0;
  if (type == kQ6_K && !fits()) type = kQ8_0;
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
