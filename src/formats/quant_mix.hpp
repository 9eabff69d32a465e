#pragma once

#include <string_view>

#include "base/element_type.hpp"

namespace turing {

// How much a matrix's rounding costs the model.
enum class Sensitivity : uint8_t {
  kOrdinary,
  kHigh,      // attention's values and the MLP's way down, in some of the layers
  kHead,      // the output head, and an embedding that is tied to it
  kVision,    // an image encoder, which is a small part of a model and suffers below 8 bits
  kAsStored,  // too small to be worth any loss
};

// For the values and the way down of one layer among `layers`.
Sensitivity layer_sensitivity(int layer, int layers);

// A choice of `--quant`.
struct QuantMix {
  std::string_view name;
  ElementType ordinary;
  ElementType high;
  ElementType head;
  int gguf_number;  // its general.file_type

  // The type to load a matrix as. It is never larger than the stored one.
  ElementType type_for(Sensitivity sensitivity, ElementType stored, int columns) const;
};

// In either case of letters. An unknown name fails, with the known ones.
const QuantMix& find_quant_mix(std::string_view name);

}  // namespace turing
