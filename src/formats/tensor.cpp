#include "formats/tensor.hpp"

#include <cstring>

#include "base/error.hpp"
#include "formats/decode.hpp"

namespace turing {
namespace {

MatrixSource stored_rows(const StoredTensor& stored, int rows, int columns) {
  const auto read = [file = stored.file, offset = stored.offset, row_bytes = stored.bytes() / rows](
                        int first_row, int count, std::byte* out) {
    file->read(offset + first_row * row_bytes, {out, static_cast<size_t>(count * row_bytes)});
  };
  if (stored.type) return {*stored.type, rows, columns, read};

  const auto read_floats = [read, type = *stored.rare_type, columns](int first_row, int count,
                                                                     std::byte* out) {
    const size_t blocks = static_cast<size_t>(count) * columns / type.block_size;
    std::vector<std::byte> bytes(blocks * type.block_bytes);
    std::vector<float> values(blocks * type.block_size);
    read(first_row, count, bytes.data());
    for (size_t i = 0; i < blocks; ++i)
      type.decode_block(&bytes[i * type.block_bytes], &values[i * type.block_size]);
    std::memcpy(out, values.data(), values.size() * sizeof(float));
  };
  return convert({ElementType::kF32, rows, columns, read_floats}, ElementType::kF16, printable(stored.name));
}

}  // namespace

Shape Tensor::shape() const {
  return transposed ? Shape(stored.shape.rbegin(), stored.shape.rend()) : stored.shape;
}

ElementType Tensor::type() const {
  if (stored.type) return *stored.type;
  if (stored.rare_type != nullptr) return ElementType::kF16;
  std::string supported;
  for (const ElementInfo& type : kElementTypes) supported += fmt::format(" {}", type.name);
  fail("tensor {} has element type {}, which is not supported; these are:{}", printable(stored.name),
       stored.type_name, supported);
}

MatrixSource Tensor::matrix() const {
  const int columns = stored.shape.size() == 2 ? static_cast<int>(stored.shape[1]) : 1;
  if ((is_quantised(type()) || stored.rare_type != nullptr) && stored.shape.size() != 2)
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
  return values;
}

}  // namespace turing
