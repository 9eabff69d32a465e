#include "compute/cuda/host_copy.hpp"

#include <algorithm>
#include <cstring>

#include "base/arithmetic.hpp"
#include "formats/packing.hpp"

namespace turing::cuda {
namespace {

constexpr int64_t kReadBytes = 4 << 20;

// In long reads, which a disk prefers to a panel at a time.
void pack(const MatrixSource& source, std::byte* out) {
  const int64_t row_bytes = source.row_bytes();
  const int run = round_up(static_cast<int>(std::min<int64_t>(divide_up(kReadBytes, row_bytes), source.rows)),
                           kPanelRows);
  std::vector<std::byte> rows(run * row_bytes);
  const auto copy = [&](int first, int count, std::byte* to) {
    std::memcpy(to, &rows[first * row_bytes], count * row_bytes);
  };
  for (int first = 0; first < source.rows; first += run) {
    const int count = std::min(run, source.rows - first);
    source.read(first, count, rows.data());
    pack_panels({source.type, count, source.columns, copy}, 0, divide_up(count, kPanelRows),
                out + first / kPanelRows * panel_bytes(source.type, source.columns));
  }
}

}  // namespace

HostCopy::HostCopy(const GpuExpertLayer& layer, ThreadPool& readers)
    : stride_(layer.layout.panel_bytes),
      bytes_(layer.experts() * stride_),
      memory_(bytes_, VirtualMemory::Pages::kHuge) {
  const ExpertLayout& layout = layer.layout;
  readers.run(3 * layer.experts(), [&](int task, int) {
    const int expert = task / 3, part = task % 3;
    pack(layout.sources(layer.parts, expert)[part],
         memory_.as<std::byte>() + expert * stride_ + layout.parts[part].panels_at);
  });
}

bool HostCopy::pin() {
  if (cudaHostRegister(memory_.as<void>(), bytes_, cudaHostRegisterDefault) == cudaSuccess) {
    pinned_.reset(memory_.as<void>());
  } else {
    cudaGetLastError();  // forgets it
  }
  return is_pinned();
}

}  // namespace turing::cuda
