#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace turing {

enum class Pooling : uint8_t { kMean, kFirst, kLast };

// How a model that embeds or ranks makes one row of a text's many: it pools them, then applies `layers`.
struct Readout {
  struct Layer {
    std::string module;          // its tensors' name, less ".weight" or ".bias"
    std::optional<int> outputs;  // as many as its inputs when absent
    bool bias = true;
    bool tanh = false;
  };

  // A cross-encoder's: the first token, through a hidden layer, to one logit.
  static Readout to_rank(std::string hidden_module, std::string output_module) {
    return {.pooling = Pooling::kFirst,
            .layers = {{.module = std::move(hidden_module), .tanh = true}, {std::move(output_module), 1}},
            .ranks = true};
  }

  Pooling pooling = Pooling::kMean;
  std::vector<Layer> layers;
  bool ranks = false;
  bool normalizes = false;
  std::optional<int> max_tokens;  // where its makers stop short of the model's positions
};

}  // namespace turing
