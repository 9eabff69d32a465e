#include "formats/long_reads.hpp"

#include <algorithm>
#include <cstring>

#include "base/arithmetic.hpp"
#include "formats/packing.hpp"

namespace turing {

void pack_in_long_reads(const MatrixSource& source, size_t read_bytes, std::vector<std::byte>& rows,
                        std::byte* out) {
  const size_t each = panel_bytes(source.type, source.columns);
  const int panels = divide_up(source.rows, kPanelRows);
  const int run = divide_up(panels, static_cast<int>(divide_up(panels * each, read_bytes)));
  const int64_t row_bytes = source.row_bytes();
  rows.resize(std::max<size_t>(rows.size(), row_bytes * run * kPanelRows));
  const auto copy = [&](int first, int count, std::byte* to) {
    std::memcpy(to, &rows[first * row_bytes], count * row_bytes);
  };
  for (int panel = 0; panel < panels; panel += run) {
    const int count = std::min(run * kPanelRows, source.rows - panel * kPanelRows);
    source.read(panel * kPanelRows, count, rows.data());
    pack_panels({source.type, count, source.columns, copy}, 0, divide_up(count, kPanelRows),
                out + panel * each);
  }
}

}  // namespace turing
