#include "compute/cuda/host_copy.hpp"

#include <vector>

#include "formats/long_reads.hpp"

namespace turing::cuda {
namespace {

constexpr size_t kCopiedAtOnce = 4 << 20;

}  // namespace

HostCopy::HostCopy(const GpuExpertLayer& layer, ThreadPool& readers)
    : PinnableMemory(layer.experts() * layer.layout.panel_bytes), stride_(layer.layout.panel_bytes) {
  const ExpertLayout& layout = layer.layout;
  readers.run(3 * layer.experts(), [&](int task, int) {
    const int expert = task / 3, part = task % 3;
    std::vector<std::byte> rows;
    pack_in_long_reads(layout.sources(layer.parts, expert)[part], kCopiedAtOnce, rows,
                       data() + expert * stride_ + layout.parts[part].panels_at);
  });
}

}  // namespace turing::cuda
