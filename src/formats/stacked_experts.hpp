#pragma once

#include "formats/checkpoint.hpp"

namespace turing {

// How each expert's share of a stack is arranged.
struct StackLayout {
  // Of float matrices. A stack that is `kEither` has its outputs first unless its shape rules that out.
  enum class Order : uint8_t { kOutputsFirst, kInputsFirst, kEither };

  Order order = Order::kOutputsFirst;
  bool alternates = false;  // the outputs of gate and up take turns, instead of being halves
};

// Families know each expert's tensors apart, as MODULE.experts.N.gate_proj.weight and so on. This makes such
// views of tensors that hold all of a layer's: MODULE.experts.{gate,up,gate_up,down}_proj.{weight,bias}.
// A stack that is gathered gives all its experts' rows end to end.
void unstack_experts(CheckpointContents& contents, StackLayout layout = {});

struct StackPlace {
  std::string stack;  // MODULE.experts.gate_proj.weight
  int expert;
};

// The reverse, for the name of a tensor that a family has bound; nothing unless it is one expert's.
std::optional<StackPlace> place_in_stack(std::string_view name);

}  // namespace turing
