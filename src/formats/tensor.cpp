#include "formats/tensor.hpp"

#include "base/error.hpp"
#include "base/mapped_file.hpp"
#include "formats/decode.hpp"
#include "formats/packing.hpp"

namespace turing {
namespace {

MatrixSource stored_rows(const StoredTensor& stored, int rows, int columns) {
  const auto read = [file = stored.file, offset = stored.offset, row_bytes = stored.bytes() / rows](
                        int first_row, int count, std::byte* out) {
    file->read(offset + first_row * row_bytes, {out, static_cast<size_t>(count * row_bytes)});
  };
  return {.type = *stored.type,
          .rows = rows,
          .columns = columns,
          .read = read,
          .file = stored.file,
          .offset = stored.offset};
}

MatrixSource mapped_rows(const std::shared_ptr<const MappedFile>& mapping, const StoredTensor& stored) {
  const std::byte* panels = mapping->data() + stored.offset;
  MatrixSource source = unpack_panels(*stored.type, static_cast<int>(stored.shape[0]),
                                      static_cast<int>(stored.shape[1]), panels);
  source.read = [unpack = source.read, mapping](int first_row, int count, std::byte* out) {
    unpack(first_row, count, out);
    mapping->check_intact();
  };
  source.mapping = mapping;
  source.panels = panels;
  return source;
}

}  // namespace

Shape Tensor::shape() const {
  return transposed ? Shape(stored.shape.rbegin(), stored.shape.rend()) : stored.shape;
}

ElementType Tensor::type() const {
  if (stored.type) return *stored.type;
  std::string supported;
  for (const ElementInfo& type : kElementTypes) supported += fmt::format(" {}", type.name);
  fail("tensor {} has element type {}, which is not supported; these are:{}", printable(stored.name),
       stored.type_name, supported);
}

MatrixSource Tensor::matrix() const {
  if (mapping != nullptr) return mapped_rows(mapping, stored);
  if (gather) return gather();
  const int columns = stored.shape.size() == 2 ? static_cast<int>(stored.shape[1]) : 1;
  if (is_quantised(type()) && stored.shape.size() != 2)
    fail("tensor {} is a vector of {}; only matrices may be quantised", printable(stored.name),
         stored.type_name);
  const MatrixSource source = stored_rows(stored, static_cast<int>(stored.shape[0]), columns);
  if (transposed) return transpose(source);
  return interleaved_head_width > 0 ? separate_pairs(source, interleaved_head_width) : source;
}

std::vector<float> Tensor::floats() const {
  const MatrixSource source = matrix();
  std::vector<std::byte> bytes(source.bytes());
  source.read(0, source.rows, bytes.data());
  std::vector<float> values(stored.elements());
  decode(source.type, bytes.data(), values);
  for (float& value : values) value -= offset;
  return values;
}

}  // namespace turing
