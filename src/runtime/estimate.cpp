#include "runtime/estimate.hpp"

#include <sys/stat.h>

#include <algorithm>
#include <chrono>
#include <cmath>

#include "base/thread_pool.hpp"
#include "base/uncached_reader.hpp"
#include "compute/cpu/footprint.hpp"
#include "formats/checkpoint.hpp"

namespace turing {
namespace {

// The shares of their memory's bandwidth at which whole steps read weights.
constexpr double kCpuEfficiency = 0.8, kGpuEfficiency = 0.7;
// Of the disk's: a layer's few misses seldom fill its queue.
constexpr double kDiskEfficiency = 0.8;
constexpr double kGpuSecondsForLayer = 25e-6;
constexpr double kGpuSecondsForWait = 40e-6;     // when the host must see a layer's choices
constexpr double kSecondsForHostLayer = 100e-6;  // four trips to the CPU and back

// Sparser routing is more skewed. The curve follows Granite's hits, and those published for Qwen3-30B-A3B.
double hit_share(const ExpertInfo& experts, double resident_share) {
  const double sparsity = static_cast<double>(experts.bytes) / static_cast<double>(experts.step_bytes);
  return 1 - std::pow(1 - resident_share, std::sqrt(sparsity));
}

}  // namespace

std::optional<double> measure_disk(const Checkpoint& checkpoint, const ModelInfo& info) {
  constexpr int kReads = 128, kStatBlockBytes = 512;
  const MatrixUse& expert = *std::ranges::find(info.matrices, true, &MatrixUse::is_routed);
  const File& file = *checkpoint.tensors().at(expert.tensor).stored.file;
  struct stat status {};
  if (fstat(file.descriptor(), &status) != 0 || status.st_blocks * kStatBlockBytes < status.st_size / 2)
    return std::nullopt;

  const UncachedReader reader(file);
  const size_t stride = file.size() / kReads, each = std::min(stride, UncachedReader::kWindowBytes / 2);
  ThreadPool pool(cpu::kFetchThreads);
  std::vector<std::byte> buffers(pool.size() * each);
  const auto start = std::chrono::steady_clock::now();
  pool.run(kReads, [&](int read, int thread) {
    reader.read(read * stride, std::span(buffers).subspan(thread * each, each));
  });
  const std::chrono::duration<double> taken = std::chrono::steady_clock::now() - start;
  return static_cast<double>(kReads * each) / taken.count();
}

SpeedEstimate estimate_speed(const ModelInfo& info, const MemoryPlan& plan, const RuntimeOptions& options,
                             const Bandwidths& bandwidths) {
  double hits = 1;
  if (plan.shared) {
    const int64_t slots = plan.shared->bytes / expert_slot_bytes(info, plan.device);
    hits = hit_share(info.experts, std::min(static_cast<double>(slots) / info.experts.count, 1.0));
  }
  const auto read = static_cast<double>(info.step_bytes + 2 * info.state_bytes);
  const double missed = (1 - hits) * static_cast<double>(info.experts.step_bytes);
  const double cpu_rate = kCpuEfficiency * bandwidths.ram;
  if (plan.device == Device::kCpu)
    return {1 / (read / cpu_rate + missed / (kDiskEfficiency * bandwidths.disk)), hits};

  // The link and the CPU draw on the same memory.
  const double miss_rate = options.uses_host_for_experts && !options.deterministic
                               ? std::max(bandwidths.link, cpu_rate)
                               : bandwidths.link;
  const auto hosted = static_cast<double>(plan.host_share.step_bytes);
  const double seconds = (read - missed - hosted) / (kGpuEfficiency * bandwidths.vram) + missed / miss_rate +
                         hosted / cpu_rate + plan.host_share.layers * kSecondsForHostLayer +
                         info.layers * kGpuSecondsForLayer +
                         (plan.shared ? info.experts.layers * kGpuSecondsForWait : 0);
  return {1 / seconds, hits};
}

std::string format_speed(const SpeedEstimate& estimate) {
  const double speed = estimate.tokens_per_second;
  return fmt::format("about {:.{}f} tokens/s", speed, speed < 1 ? 2 : speed < 10 ? 1 : 0);
}

}  // namespace turing
