#include "formats/matrix_source.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>
#include <memory>
#include <vector>

#include "base/error.hpp"
#include "base/half.hpp"
#include "formats/decode.hpp"
#include "formats/encode.hpp"
#include "formats/packing.hpp"
#include "formats/whole_matrix.hpp"

namespace turing {
namespace {

// Reads rows as floats, one at a time.
class RowDecoder {
 public:
  explicit RowDecoder(const MatrixSource& source)
      : source_(source), stored_(source.row_bytes()), values_(source.columns) {}

  const std::vector<float>& operator[](int row) {
    source_.read(row, 1, stored_.data());
    decode(source_.type, stored_.data(), values_);
    return values_;
  }

 private:
  const MatrixSource& source_;
  std::vector<std::byte> stored_;
  std::vector<float> values_;
};

template <size_t ElementBytes>
void copy_columns(const std::byte* matrix, size_t rows, size_t columns, size_t first, size_t count,
                  std::byte* out) {
  constexpr size_t kTile = 16;  // columns copied together, so that each cache line is fetched once
  for (size_t tile = 0; tile < count; tile += kTile) {
    for (size_t row = 0; row < rows; ++row) {
      for (size_t i = tile; i < std::min(count, tile + kTile); ++i)
        std::memcpy(out + (i * rows + row) * ElementBytes,
                    matrix + (row * columns + first + i) * ElementBytes, ElementBytes);
    }
  }
}

// `origin` gives the row of its head that each row of a head comes from. A whole head takes one read.
template <class Origin>
MatrixSource reorder_heads(const MatrixSource& source, int head_width, Origin origin) {
  const auto read = [source, head_width, origin](int first_row, int count, std::byte* out) {
    const size_t row_bytes = source.row_bytes();
    std::vector<std::byte> head;
    for (int row = first_row, end = first_row + count; row < end;) {
      const int start = row - row % head_width;
      if (row > start || start + head_width > end) {
        source.read(start + origin(row++ - start), 1, out);
        out += row_bytes;
        continue;
      }
      head.resize(head_width * row_bytes);
      source.read(start, head_width, head.data());
      for (; row < start + head_width; ++row, out += row_bytes)
        std::memcpy(out, &head[origin(row - start) * row_bytes], row_bytes);
    }
  };
  return {source.type, source.rows, source.columns, read};
}

}  // namespace

MatrixSource slice_rows(const MatrixSource& source, int first_row, int count) {
  MatrixSource slice{source.type, count, source.columns,
                     [read = source.read, first_row](int first, int rows, std::byte* out) {
                       read(first_row + first, rows, out);
                     }};
  slice.file = source.file;
  slice.offset = source.offset + first_row * source.row_bytes();
  if (source.mapping != nullptr && first_row % kPanelRows == 0) {
    slice.mapping = source.mapping;
    slice.panels = source.panels + first_row / kPanelRows * panel_bytes(source.type, source.columns);
  }
  return slice;
}

MatrixSource transpose(const MatrixSource& source) {
  invariant(!is_quantised(source.type), "only floats are transposed");
  return {source.type, source.columns, source.rows,
          [source, whole = std::make_shared<WholeMatrix>(source)](int first_row, int count, std::byte* out) {
            const auto copy = source.type == ElementType::kF32 ? copy_columns<4> : copy_columns<2>;
            copy(whole->bytes(), source.rows, source.columns, first_row, count, out);
          }};
}

MatrixSource separate_pairs(const MatrixSource& source, int head_width) {
  return reorder_heads(source, head_width,
                       [pairs = head_width / 2](int row) { return row % pairs * 2 + row / pairs; });
}

MatrixSource interleave_pairs(const MatrixSource& source, int head_width) {
  return reorder_heads(source, head_width,
                       [pairs = head_width / 2](int row) { return row / 2 + row % 2 * pairs; });
}

MatrixSource convert(const MatrixSource& source, ElementType type, std::string name,
                     std::vector<float> importance) {
  if (type == source.type) return source;
  const bool has_float_range = type == ElementType::kF32 || type == ElementType::kBF16;
  const float limit = has_float_range ? std::numeric_limits<float>::max() : kMaxHalf;
  return {type, source.rows, source.columns,
          [source, type, limit, name = std::move(name), importance = std::move(importance)](
              int first_row, int count, std::byte* out) {
            RowDecoder rows(source);
            for (int row = first_row; row < first_row + count;
                 ++row, out += stored_bytes(type, source.columns)) {
              const std::vector<float>& values = rows[row];
              for (const float value : values) {
                if (!(std::abs(value) <= limit))
                  fail("tensor {} holds {}, which {} cannot represent", name, value, info(type).name);
              }
              encode(type, values, out, importance);
            }
          }};
}

bool same_numbers(const MatrixSource& a, const MatrixSource& b) {
  RowDecoder rows_a(a);
  RowDecoder rows_b(b);
  for (int row = 0; row < a.rows; ++row) {
    if (rows_a[row] != rows_b[row]) return false;
  }
  return true;
}

}  // namespace turing
