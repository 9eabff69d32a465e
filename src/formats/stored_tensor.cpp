#include "formats/stored_tensor.hpp"

#include <algorithm>

#include "base/error.hpp"

namespace turing {

int64_t StoredTensor::elements() const {
  constexpr int64_t kMaxElements = int64_t{1} << 40;
  int64_t count = 1;
  for (const int64_t size : shape) {
    if (size < 1 || size > kMaxElements / count)
      fail("tensor {} has the impossible shape {}", printable(name), format_shape(shape));
    count *= size;
  }
  return count;
}

int64_t StoredTensor::bytes() const {
  const int64_t count = elements();
  const int64_t row = shape.empty() ? 1 : shape.back();
  if (row % info(*type).block_size != 0)
    fail("tensor {} has rows of {}, which are not whole {} blocks", printable(name), row, type_name);
  return stored_bytes(*type, count);
}

void StoredTensor::check_extent() const {
  const uint64_t length = is_readable() ? bytes() : 0;
  if (offset > file->size() || length > file->size() - offset)
    fail("{} is truncated: it ends before tensor {} does", file->path().string(), printable(name));
}

void add_tensor(TensorTable& table, StoredTensor tensor) {
  if (table.size() == kMaxTensors) fail("the model has more than {} tensors", kMaxTensors);
  const std::string name = tensor.name;
  if (!table.emplace(name, std::move(tensor)).second) fail("tensor {} is stored twice", printable(name));
}

void check_disjoint(const TensorTable& table) {
  std::multimap<uint64_t, const StoredTensor*> by_offset;
  for (const auto& [name, tensor] : table) {
    if (tensor.is_readable()) by_offset.emplace(tensor.offset, &tensor);
  }
  const StoredTensor* previous = nullptr;
  for (const auto& [offset, tensor] : by_offset) {
    if (previous != nullptr && offset < previous->offset + previous->bytes())
      fail("tensors {} and {} overlap", printable(previous->name), printable(tensor->name));
    previous = tensor;
  }
}

void refuse_lfs_pointer(const File& file) {
  constexpr std::string_view kOpening = "version ";
  std::string opening(std::min<uint64_t>(file.size(), kOpening.size()), '\0');
  file.read(0, std::as_writable_bytes(std::span(opening)));
  if (opening == kOpening)
    fail("{} is a Git LFS pointer, not the weights; run git lfs pull", file.path().string());
}

std::optional<ElementType> element_type_named(std::string_view name) {
  const auto* found = std::ranges::find(kElementTypes, name, &ElementInfo::name);
  return found == kElementTypes.end() ? std::nullopt : std::optional(found->type);
}

std::string format_shape(const Shape& shape) {
  std::string sizes;
  for (const int64_t size : shape) sizes += fmt::format("{}{}", sizes.empty() ? "" : ", ", size);
  return "[" + sizes + "]";
}

}  // namespace turing
