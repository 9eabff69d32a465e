#pragma once

#include <map>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "formats/checkpoint.hpp"

namespace turing {

// One kind of data that was fitted to a model's weights, as a .tgate holds it.
struct Fitted {
  using Entry = std::variant<std::vector<float>, std::string, MatrixSource>;

  std::string origin;  // for errors: "the block-drafter of x.tgate"
  Settings record{origin};
  std::map<std::string, Entry, std::less<>> entries;

  // Each fails unless the entry is there, in that shape. A vector must be finite too.
  const std::vector<float>& vector(std::string_view name, int size) const;
  const std::string& bytes(std::string_view name, int64_t size) const;
  const MatrixSource& matrix(std::string_view name, int rows, int columns) const;

  // Keeps the model's name, and samples of its norms and of its embedding, which tell it from any other model
  // however it is quantised.
  void sign(const Checkpoint& model, std::string name, const std::string& embedding);
  void require_made_for(const Checkpoint& model) const;
};

using FittedKinds = std::map<std::string, Fitted>;

}  // namespace turing
