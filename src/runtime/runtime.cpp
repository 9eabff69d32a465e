#include "runtime/runtime.hpp"

#include <algorithm>
#include <filesystem>
#include <utility>

#include "base/error.hpp"
#include "compute/cpu/cpu_backend.hpp"
#include "compute/cuda/cuda_backend.hpp"

namespace turing {
namespace {

// Rows of logits in a step that scores a prompt: enough to keep matrix products busy, and 33 MB for a
// vocabulary of 128K.
constexpr int kScoredRows = 64;

bool has_nvidia_driver() {
  std::error_code unreadable;
  return std::filesystem::exists("/dev/nvidiactl", unreadable);
}

StepLimits step_limits(int sequences, int context) {
  return {.rows = kStepRows,
          .sequences = sequences,
          .outputs = std::max(sequences, kScoredRows),
          .context = context};
}

MemoryDemand demand_of(const ModelInfo& info, const RuntimeOptions& options) {
  return {info.weight_bytes, info.page_bytes,   info.context,
          options.context,   options.sequences, options.cache_share};
}

void validate(const RuntimeOptions& options) {
  if (options.sequences < 1 || options.sequences > kMaxSequences) {
    fail("sequences is {}, but must be from 1 to {}", options.sequences, kMaxSequences);
  }
  if (!(options.cache_share >= 0 && options.cache_share <= 1)) {
    fail("cache_share is {}, but must be from 0 to 1", options.cache_share);
  }
}

}  // namespace

int64_t least_bytes(const ModelInfo& info, int context) {
  return least_bytes(demand_of(info, {.context = context}));
}

Runtime::Runtime(ModelFiles files, const RuntimeOptions& options)
    : placement_(place(files.info, options)),
      prompter_(std::move(files.text), std::move(files.defaults), placement_.cache.context),
      model_(load_model(*files.checkpoint, backend())),
      engine_(*model_, backend(), prompter_.tokenizer(),
              step_limits(options.sequences, placement_.cache.context), placement_.cache.pages,
              options.scheduling) {
  if (options.context == 0 && placement_.cache.context < info().context) {
    options.on_notice(fmt::format("free memory holds a context of {} tokens, not the model's {}",
                                  placement_.cache.context, info().context));
  }
}

Runtime::Placement Runtime::place(const ModelInfo& info, const RuntimeOptions& options) {
  validate(options);
  const auto place_on = [&](std::unique_ptr<Backend> backend) {
    const MemoryDemand demand = demand_of(info, options);
    const int64_t free = backend->free_memory();
    const CachePlan cache = plan_cache(demand, options.memory > 0 ? std::min(options.memory, free) : free);
    return Placement{std::move(backend), cache, bytes_with(demand, cache.pages)};
  };
  const auto place_on_cpu = [&] {
    return place_on(make_cpu_backend(options.threads > 0 ? options.threads : usable_cores()));
  };
  if (options.device == Device::kCpu) return place_on_cpu();
  try {
    return place_on(make_cuda_backend());
  } catch (const Error& error) {
    if (options.device == Device::kCuda) throw;
    Placement placement = place_on_cpu();
    if (has_nvidia_driver()) options.on_notice(fmt::format("using the CPU, not the GPU: {}", error.what()));
    return placement;
  }
}

}  // namespace turing
