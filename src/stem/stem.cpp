#include "stem/stem.hpp"

#include <algorithm>
#include <atomic>
#include <vector>

#include "base/arithmetic.hpp"
#include "compute/cpu/processor.hpp"
#include "stem/strip.hpp"

namespace turing::stem {

extern const Kernels stem_avx512_kernels, stem_avxvnni_kernels, stem_avx2_kernels, stem_neon_kernels,
    stem_portable_kernels;

namespace {

constexpr int kLongestStrip = 56;
constexpr int kShortestShare = 8;  // fewer patches are not worth a thread

struct alignas(64) CacheLine {
  std::byte bytes[64];
};

// An odd number of lines, so that rows spread over the cache's sets.
size_t row_bytes(size_t values, size_t value_bytes) {
  return (divide_up(values * value_bytes + kSlackBytes, sizeof(CacheLine)) | 1) * sizeof(CacheLine);
}

// Where the parts of one worker's scratch memory lie.
struct ScratchLayout {
  explicit ScratchLayout(const Stem& stem) {
    const size_t value_bytes = stem.depthwise.scales != nullptr ? 1 : sizeof(float);
    const int taps = stem.kernel * stem.kernel, ranks = stem.ranks[0] + stem.ranks[1] + stem.ranks[2];
    patch_stride = row_bytes(taps, value_bytes);
    feature_stride = row_bytes(ranks, sizeof(float));
    code_stride = row_bytes(ranks, 1);
    plane_bytes = kLongestStrip * patch_stride;
    features = kPlanes * plane_bytes;
    codes = features + kLongestStrip * feature_stride;
    steps = codes + kLongestStrip * code_stride;
    edge_outputs = steps + row_bytes(kLongestStrip, sizeof(float));
    edge_weights = edge_outputs + kLongestStrip * kPanelBytes;
    bytes = edge_weights + std::max(taps, ranks) * kPanelBytes;
  }

  void place(Strip& strip, std::byte* memory) const {
    for (int plane = 0; plane < kPlanes; ++plane)
      strip.patches[plane] = {memory + plane * plane_bytes, patch_stride};
    strip.features = {memory + features, feature_stride};
    strip.feature_codes = {memory + codes, code_stride};
    strip.feature_steps = reinterpret_cast<float*>(memory + steps);
    strip.edge_outputs = memory + edge_outputs;
    strip.edge_weights = memory + edge_weights;
  }

  size_t patch_stride, feature_stride, code_stride, plane_bytes;
  size_t features, codes, steps, edge_outputs, edge_weights, bytes;
};

std::vector<const Kernels*> find_kernels() {
  std::vector<const Kernels*> sets;
  [[maybe_unused]] const cpu::Processor runs = cpu::this_processor();
#if defined(__x86_64__)
  if (runs.avx512) sets.push_back(&stem_avx512_kernels);
  if (runs.avxvnni) sets.push_back(&stem_avxvnni_kernels);
  if (runs.avx2) sets.push_back(&stem_avx2_kernels);
#elif defined(__aarch64__)
  if (runs.neon) sets.push_back(&stem_neon_kernels);
#endif
  sets.push_back(&stem_portable_kernels);
  return sets;
}

}  // namespace

std::span<const Kernels* const> runnable_kernels() {
  static const std::vector<const Kernels*> sets = find_kernels();
  return sets;
}

void embed(float* tokens, const Images& images, const Stem& stem, const Kernels& kernels, const Team& team) {
  const int rows = stem.patches_along(images.height), columns = stem.patches_along(images.width);
  const int64_t patches = images.count * rows * columns;
  if (patches == 0) return;
  const int workers = static_cast<int>(std::clamp<int64_t>(patches / kShortestShare, 1, team.size));
  const int64_t strips = round_up(divide_up(patches, kLongestStrip), workers);
  const int64_t length = patches / strips, longer_strips = patches % strips;

  // Kept between calls, because fresh pages would cost more than a small image does.
  thread_local std::vector<CacheLine> lines;
  const ScratchLayout layout(stem);
  lines.resize(std::max(lines.size(), workers * layout.bytes / sizeof(CacheLine)));
  auto* scratch = reinterpret_cast<std::byte*>(lines.data());

  std::atomic<int64_t> unclaimed = workers;
  team.run(workers, [&](int worker) {
    Strip strip{.stem = stem, .images = images, .grid_rows = rows, .grid_columns = columns};
    layout.place(strip, scratch + worker * layout.bytes);
    for (int64_t index = worker; index < strips; index = unclaimed++) {
      strip.first = index * length + std::min(index, longer_strips);
      strip.count = static_cast<int>(length + (index < longer_strips ? 1 : 0));
      strip.tokens = tokens + strip.first * stem.width;
      kernels.embed_strip(strip);
    }
  });
}

}  // namespace turing::stem
