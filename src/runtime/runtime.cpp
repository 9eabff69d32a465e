#include "runtime/runtime.hpp"

#include <algorithm>
#include <filesystem>
#include <utility>

#include "base/bisection.hpp"
#include "base/error.hpp"
#include "compute/cpu/cpu_backend.hpp"
#include "compute/cuda/cuda_backend.hpp"
#include "compute/cuda/footprint.hpp"
#include "image/processor.hpp"
#include "runtime/early_reading.hpp"

namespace turing {
namespace {

// Rows of logits in a step that scores a prompt: enough to keep matrix products busy, and 33 MB for a
// vocabulary of 128K.
constexpr int kScoredRows = 64;
// A row's activations are about a dozen times the model's width, in floats.
constexpr int kScratchBytesPerFeature = 48;
constexpr int64_t kLeastCachedBytes = 1'000'000'000;

bool has_nvidia_driver() {
  std::error_code unreadable;
  return std::filesystem::exists("/dev/nvidiactl", unreadable);
}

// A model that does not generate reads a whole context in one step.
int step_rows(const ModelInfo& info, int context) {
  return info.task == Task::kGenerate ? kStepRows : std::max(kStepRows, context);
}

StepLimits step_limits(const ModelInfo& info, int sequences, int context) {
  return {.rows = step_rows(info, context),
          .sequences = sequences,
          .outputs = std::max(sequences, kScoredRows),
          .context = context};
}

int64_t weight_bytes_on(Device device, const ModelInfo& info) {
  int64_t bytes = info.weight_bytes;
  if (device != Device::kCuda) return bytes;
  for (const MatrixUse& use : info.matrices) {
    bytes += cuda::matrix_footprint(use.type, use.rows, use.columns) -
             stored_bytes(use.type, int64_t{use.rows} * use.columns);
  }
  return bytes;
}

MemoryDemand demand_of(const ModelInfo& info, const RuntimeOptions& options) {
  const VisionInfo vision = info.vision.value_or(VisionInfo());
  const int64_t more_rows = step_rows(info, options.context > 0 ? options.context : info.context) - kStepRows;
  // Logits lie on the device and on the host, and once more for each sequence whose mask is late.
  const int64_t logit_rows = 2 * step_limits(info, options.sequences, 0).outputs + options.sequences;
  return {.weight_bytes = weight_bytes_on(options.device, info),
          .page_bytes = info.page_bytes,
          .model_context = info.context,
          .context = options.context,
          .sequences = options.sequences,
          .cache_share = options.cache_share,
          .scratch_bytes = more_rows * info.width * kScratchBytesPerFeature +
                           logit_rows * info.output_width * int{sizeof(float)} + vision.fixed_bytes +
                           tile_cache_bytes(info),
          .window_page_bytes = info.window_page_bytes,
          .window_reach =
              info.window > 0 && info.task == Task::kGenerate ? window_reach(info.window, kStepRows) : 0,
          .tile_page_bytes = vision.token_bytes * kPageTokens,
          .tile_pages = pages_for(vision.most_tokens),
          .state_bytes = info.state_bytes,
          .keeps_snapshots = info.task == Task::kGenerate};
}

// The host's pages cost nothing until they are used. Unless the user has granted them, old prompts must not
// come to fill all that was free.
SchedulerOptions scheduling_on(Device device, const ModelInfo& info, const RuntimeOptions& options) {
  SchedulerOptions scheduling = options.scheduling;
  if (device == Device::kCpu && !options.fill_cache) {
    const auto limit = [&](int& count, int64_t bytes_each) {
      if (bytes_each == 0) return;
      count = static_cast<int>(
          std::min<int64_t>(count, std::max(kLeastCachedBytes, info.weight_bytes) / bytes_each));
    };
    limit(scheduling.cached_pages, info.page_bytes);
    limit(scheduling.cached_states, info.state_bytes);
  }
  return scheduling;
}

}  // namespace

int64_t cache_bytes(const ModelInfo& info, int context) {
  MemoryDemand demand = demand_of(info, {});
  demand.tile_pages = 0;
  return cache_bytes(demand, pages_for_context(demand, context));
}

int64_t least_bytes(const ModelInfo& info, const RuntimeOptions& options) {
  return least_bytes(demand_of(info, options));
}

int longest_context(const ModelInfo& info, RuntimeOptions options, int64_t free_bytes) {
  return largest_up_to(info.context, [&](int context) {
    options.context = context;
    return least_bytes(info, options) <= free_bytes;
  });
}

void validate(const RuntimeOptions& options) {
  if (options.sequences < 1 || options.sequences > kMaxSequences) {
    fail("sequences is {}, but must be from 1 to {}", options.sequences, kMaxSequences);
  }
  if (!(options.cache_share >= 0 && options.cache_share <= 1)) {
    fail("cache_share is {}, but must be from 0 to 1", options.cache_share);
  }
  if (!(options.scheduling.inter_token_seconds >= 0)) {
    fail("the inter-token target is {} seconds, but must be at least 0",
         options.scheduling.inter_token_seconds);
  }
}

void require_cuda() { make_cuda_backend(); }

Runtime::Runtime(ModelFiles files, const RuntimeOptions& options)
    : placement_(place(files.info, options)),
      read_ahead_(files.read_ahead ? std::move(files.read_ahead)
                                   : read_weights_ahead(*files.checkpoint, files.info)),
      prompter_(std::move(files.text), std::move(files.defaults), placement_.cache.context,
                std::move(files.preset),
                files.info.vision ? image::make_processor(files.checkpoint->settings(), *files.info.vision)
                                  : nullptr,
                files.info.state_bytes > 0),
      model_(load_model(*files.checkpoint, backend())),
      engine_(*model_, backend(), prompter_.tokenizer(),
              step_limits(info(), options.sequences, placement_.cache.context), placement_.cache.pages,
              placement_.scheduling) {
  if (options.context == 0 && placement_.cache.context < info().context) {
    options.on_notice(fmt::format("free memory holds a context of {} tokens, not the model's {}",
                                  placement_.cache.context, info().context));
  }
  if (const int places = engine_.scheduler().places(); places < options.sequences) {
    options.on_notice(fmt::format("free memory holds the recurrent state of {} requests at once, not {}",
                                  places, options.sequences));
  }
}

std::vector<float> Runtime::encode(const std::shared_ptr<const Tile>& tile) {
  const VisionInfo* vision = info().vision ? &*info().vision : nullptr;
  Request alone{.prompt = std::vector<Token>(vision != nullptr ? vision->tokens_in(tile->pixels) : 1),
                .tiles = {{0, tile}}};
  engine_.validate(alone);
  invariant(engine_.idle(), "no request is using the encoder");
  ImageEncoder& encoder = *model_->image_encoder();
  encoder.begin(tile->pixels);
  encoder.advance(INT64_MAX);
  std::vector<float> tokens = encoder.take();
  tokens.resize(alone.prompt.size() * info().width);
  return tokens;
}

Placement place(const ModelInfo& info, const RuntimeOptions& options) {
  validate(options);
  const auto place_on = [&](Device device, std::unique_ptr<Backend> backend) {
    if (options.defers_loading) backend->defer_loading();
    RuntimeOptions there = options;
    there.device = device;
    const MemoryDemand demand = demand_of(info, there);
    const int64_t free = std::min(backend->free_memory(), options.memory > 0 ? options.memory : INT64_MAX);
    const CachePlan cache = plan_cache(demand, free);
    return Placement{device,
                     std::move(backend),
                     demand,
                     free,
                     cache,
                     bytes_with(demand, cache.pages),
                     scheduling_on(device, info, options)};
  };
  const auto place_on_cpu = [&] {
    return place_on(Device::kCpu, make_cpu_backend(options.threads > 0 ? options.threads : usable_cores()));
  };
  if (options.device == Device::kCpu) return place_on_cpu();
  try {
    return place_on(Device::kCuda, make_cuda_backend());
  } catch (const Error& error) {
    if (options.device == Device::kCuda) throw;
    Placement placement = place_on_cpu();
    if (has_nvidia_driver()) options.on_notice(fmt::format("using the CPU, not the GPU: {}", error.what()));
    return placement;
  }
}

}  // namespace turing
