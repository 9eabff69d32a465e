#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/element_type.hpp"
#include "base/file.hpp"
#include "base/text.hpp"

namespace turing {

using Shape = std::vector<int64_t>;  // outermost dimension first

inline constexpr size_t kMaxTensors = 1 << 20;
inline constexpr size_t kMaxDimensions = 8;

// Where a tensor lies in a file.
struct StoredTensor {
  std::string name;  // as its file spells it
  Shape shape;
  std::string type_name;
  // Without this Turing cannot read it: an error only if it is needed.
  std::optional<ElementType> type;
  std::shared_ptr<const File> file;
  uint64_t offset = 0;

  bool is_readable() const { return type.has_value(); }
  // Both fail on a shape that no file could hold; `bytes` is for readable tensors.
  int64_t elements() const;
  int64_t bytes() const;

  // Fails unless the file holds all of the tensor.
  void check_extent() const;
};

using TensorTable = std::map<std::string, StoredTensor, std::less<>>;

// Adds `tensor` under its own name, which must be new.
void add_tensor(TensorTable& table, StoredTensor tensor);

// Fails if two tensors of one file share bytes.
void check_disjoint(const TensorTable& table);

// Fails on what git leaves in the place of a large file that it has not fetched.
void refuse_lfs_pointer(const File& file);

std::optional<ElementType> element_type_named(std::string_view name);

// "[576, 1536]"
std::string format_shape(const Shape& shape);

}  // namespace turing
