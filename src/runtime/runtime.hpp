#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string_view>

#include "engine/engine.hpp"
#include "memory/budget.hpp"
#include "runtime/model_files.hpp"
#include "runtime/prompter.hpp"

namespace turing {

enum class Device : uint8_t { kAuto, kCpu, kCuda };

struct RuntimeOptions {
  Device device = Device::kAuto;  // auto takes the GPU when it works and the model fits
  int threads = 0;                // 0 for every usable core
  int context = 0;                // 0 for the model's own, or as much of it as fits
  int sequences = 1;              // that run at once; more requests wait their turn
  int64_t memory = 0;             // bytes for weights, scratch and cache; 0 for what is free
  double cache_share = 1;         // of what the weights leave; a short or given context may take more
  bool fill_cache = false;        // lets old prompts take every page, even where unused ones cost nothing
  bool prefetches = true;         // experts that are not all resident
  // For a request that is waiting: its first step loads each layer as it gets there, and throws what loading
  // would.
  bool defers_loading = false;
  SchedulerOptions scheduling;
  // Hears of choices that a user would not expect, a line at a time.
  std::function<void(std::string_view)> on_notice = [](std::string_view) {};
};

inline constexpr int kStepRows = 512;
inline constexpr int kMaxSequences = 256;

// For a program that loads its models later: both fail as a `Runtime` would, whatever the model.
void validate(const RuntimeOptions& options);
void require_cuda();

// The keys and values of one sequence of this length.
int64_t cache_bytes(const ModelInfo& info, int context);
// The least `RuntimeOptions::memory` that loads the model with the other options.
int64_t least_bytes(const ModelInfo& info, const RuntimeOptions& options);

// Where a model goes, and what it gets there.
struct Placement {
  Device device;
  std::unique_ptr<Backend> backend;
  MemoryDemand demand;
  int64_t free_bytes;  // within `RuntimeOptions::memory`
  CachePlan cache;
  int64_t bytes;  // with a full cache
  SchedulerOptions scheduling;
};

// The plan that a `Runtime` follows. Throws `OutOfMemory`.
Placement place(const ModelInfo& info, const RuntimeOptions& options);

// The most that `RuntimeOptions::context` may be with this much memory; 0 if nothing fits.
int longest_context(const ModelInfo& info, RuntimeOptions options, int64_t free_bytes);

// A model on a device, ready for requests: the library's public face.
//
//   Runtime runtime(open_model("HuggingFaceTB/SmolLM2-360M-Instruct"));
//   runtime.engine().submit(runtime.prompter().complete("The capital of France is"));
//   while (!runtime.engine().idle())
//     for (const Event& event : runtime.engine().step())
//       if (const auto* token = event.as<Sampled>()) std::cout << token->parts.text;
class Runtime {
 public:
  // A model that cannot fit throws `OutOfMemory` before any weights are read.
  explicit Runtime(ModelFiles files, const RuntimeOptions& options = {});

  const Prompter& prompter() const { return prompter_; }
  Engine& engine() { return engine_; }
  // The [tokens, width] embeddings that the language model is given for a tile. The engine must be idle.
  std::vector<float> encode(const std::shared_ptr<const Tile>& tile);
  const ModelInfo& info() const { return model_->info(); }
  Backend& backend() const { return *placement_.backend; }
  // Never `kAuto`.
  Device device() const { return placement_.device; }
  // The most that the weights, the scratch and a full cache take.
  int64_t reserved_bytes() const { return placement_.bytes; }

 private:
  Placement placement_;
  std::unique_ptr<ReadAhead> read_ahead_;
  Prompter prompter_;
  std::unique_ptr<Model> model_;
  Engine engine_;
};

}  // namespace turing
