#include "models/host_table.hpp"

#include <algorithm>

#include "base/arithmetic.hpp"
#include "base/thread_pool.hpp"
#include "formats/decode.hpp"

namespace turing {

HostTable::HostTable(const MatrixSource& source)
    : Matrix(source.type, source.rows, source.columns),
      row_bytes_(source.row_bytes()),
      stored_(source.bytes(), VirtualMemory::Pages::kHuge) {
  constexpr int kRunRows = 256;
  ThreadPool(usable_cores()).run(divide_up(rows, kRunRows), [&](int run, int) {
    const int first = run * kRunRows;
    source.read(first, std::min(kRunRows, rows - first), stored_.as<std::byte>() + first * row_bytes_);
  });
}

std::vector<float> HostTable::look_up(std::span<const Token> tokens) const {
  std::vector<float> values(tokens.size() * columns);
  for (size_t i = 0; i < tokens.size(); ++i)
    decode(type, stored_.as<std::byte>() + tokens[i] * row_bytes_,
           std::span(values).subspan(i * columns, columns));
  return values;
}

}  // namespace turing
