#pragma once

#include <optional>

#include "formats/settings.hpp"

namespace turing {

// How the matrices of a quantised safetensors model are stored. Its tensors tell which of them are.
struct QuantizationConfig {
  enum class Method : uint8_t { kFp8, kAwq, kGptq, kPackedIntegers, kMxfp4 };

  Method method;
  int bits = 8;
  // The outputs and inputs that share a scale; 0 for all of them.
  int group_rows = 1;
  int group_columns = 0;
  int zero_offset = 0;  // the first version of GPTQ stores each zero point less one

  bool operator==(const QuantizationConfig&) const = default;
};

// From config.json; nothing for float weights. Fails, naming the setting, on what cannot run exactly.
std::optional<QuantizationConfig> read_quantization_config(const Settings& config);

}  // namespace turing
