#include "formats/recurrent_tensors.hpp"

#include <cmath>
#include <cstring>
#include <limits>

#include "base/error.hpp"

namespace turing {

void flatten_filters(CheckpointContents& contents) {
  for (auto& [name, tensor] : contents.tensors) {
    if (!name.ends_with("conv1d.weight")) continue;
    Shape& shape = tensor.stored.shape;
    if (shape.size() != 2 && !(shape.size() == 3 && shape[1] == 1))
      fail("tensor {} has shape {}, which is no filter for each channel", printable(tensor.stored.name),
           format_shape(shape));
    shape = {tensor.stored.elements()};
  }
}

Tensor log_of_negated(const Tensor& rates) {
  Tensor logarithms{.stored = rates.stored};
  logarithms.stored.type = ElementType::kF32;
  logarithms.gather = [rates] {
    const auto read = [rates](int first_row, int count, std::byte* out) {
      std::vector<float> values = rates.floats();
      for (float& value : values) {
        if (!(value <= 0))
          fail("tensor {} holds {}, but must be negative", printable(rates.stored.name), value);
        value = std::log(std::max(-value, std::numeric_limits<float>::min()));
      }
      std::memcpy(out, &values[first_row], count * sizeof(float));
    };
    return MatrixSource{ElementType::kF32, rates.matrix().rows, 1, read};
  };
  return logarithms;
}

}  // namespace turing
