#pragma once

#include <string>

namespace turing {

inline constexpr char kExactKv[] = "f16";

// The lossy ways to run a model. Each default is exact.
struct Modes {
  bool operator==(const Modes&) const = default;
  bool is_exact() const { return *this == Modes(); }

  std::string kv = kExactKv;  // or q8, or the name of a fitted setting, such as latent
  int attention_budget = 0;   // the most positions that a query attends to; 0 for all
  double sparsity = 0;        // the share of the feed-forward weights that decoding skips
};

}  // namespace turing
