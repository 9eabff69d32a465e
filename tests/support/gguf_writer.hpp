#pragma once

#include <string>
#include <vector>

#include "formats/metadata.hpp"
#include "formats/stored_tensor.hpp"

namespace turing {

// A GGUF file in the making. Nothing is checked, so a test can make it as wrong as it likes.
struct GgufWriter {
  struct Tensor {
    Shape shape;
    uint32_t type_number;
    std::string data;
  };

  uint32_t version = 3;
  int alignment = 32;  // what the layout follows, whatever the fields say
  std::map<std::string, Metadata::Value> fields;
  std::map<std::string, Tensor> tensors;

  void add(const std::string& name, const Shape& shape, ElementType type, const std::vector<float>& values);

  // Numbers are written in 32 bits, as converters write them.
  std::string bytes() const;
};

}  // namespace turing
