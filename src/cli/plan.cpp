#include <cmath>

#include "cli/commands.hpp"
#include "cli/terminal.hpp"
#include "runtime/estimate.hpp"
#include "server/model_pool.hpp"

namespace turing::cli {
namespace {

// What a GPU's driver and context take of its memory.
constexpr int64_t kDriverBytes = 600 << 20;

RuntimeOptions options_of(const PlanFlags& flags, const ModelInfo& info) {
  if (flags.serves) return server::options_for(info, flags.model.runtime, 1);
  RuntimeOptions options = flags.model.runtime;
  options.sequences = 1;
  return options;
}

// As `place` chooses, on a machine that is only described.
Placement place_elsewhere(const PlanFlags& flags, const ModelInfo& info, RuntimeOptions options) {
  const Device wanted = options.device;
  if (wanted == Device::kCuda && flags.vram == 0) fail("--device cuda needs --vram beside --ram");
  if (wanted != Device::kCpu && flags.vram > 0) {
    try {
      options.device = Device::kCuda;
      return {plan_memory(info, options, std::max<int64_t>(flags.vram - kDriverBytes, 0), flags.ram)};
    } catch (const OutOfMemory& error) {
      if (wanted == Device::kCuda) throw;
      tell(fmt::format("using the CPU, not the GPU: {}", error.what()));
    }
  }
  options.device = Device::kCpu;
  return {plan_memory(info, options, flags.ram, flags.ram)};
}

void print_speed(const PlanFlags& flags, const ModelInfo& info, const Placement& placement,
                 const RuntimeOptions& options) {
  const bool is_gpu = placement.device == Device::kCuda;
  Bandwidths rates;
  std::string basis;
  const auto use = [&](const char* part, double& rate, std::optional<double> given, bool can_measure) {
    if (given || can_measure)
      rate = given ? *given : placement.backend->measure_ceilings().read_bytes_per_second;
    basis +=
        fmt::format("{}{} {:.4g} GB/s ({})", basis.empty() ? "" : ", ", part, std::round(rate / 1e7) / 100,
                    given         ? "given"
                    : can_measure ? "measured"
                                  : "assumed");
  };
  const bool is_here = placement.backend != nullptr;
  if (is_gpu) use("vram", rates.vram, flags.vram_bandwidth, is_here);
  if (!is_gpu || placement.shared) use("ram", rates.ram, flags.ram_bandwidth, is_here && !is_gpu);
  if (is_gpu && placement.shared) use("link", rates.link, flags.link_bandwidth, false);
  if (!is_gpu && placement.shared) use("disk", rates.disk, flags.disk_bandwidth, false);

  const SpeedEstimate estimate = estimate_speed(info, placement, options, rates);
  const std::string hits =
      placement.shared ? fmt::format(", if {:.0f}% of look-ups hit", 100 * estimate.hit_share) : "";
  const int decimals = estimate.tokens_per_second < 1 ? 2 : estimate.tokens_per_second < 10 ? 1 : 0;
  print_field("estimate", fmt::format("about {:.{}f} tokens/s for one reply{}", estimate.tokens_per_second,
                                      decimals, hits));
  print_field("bandwidth", basis);
}

std::string describe_experts(const ModelInfo& info, const MemoryPlan& plan) {
  if (!plan.shared) return fmt::format("{}, all resident", format_bytes(plan.demand.expert_bytes));
  const int64_t slot = expert_slot_bytes(info, plan.device);
  const auto slots_in = [&](int64_t bytes) { return std::min<int64_t>(bytes / slot, info.experts.count); };
  const int64_t most = slots_in(plan.shared->bytes);
  const int64_t fewest = slots_in(plan.shared->bytes - plan.shared->page_bytes);
  return fmt::format("{} {}; {} holds {} of the {} ({}), or {} when the cache is full",
                     format_bytes(info.experts.bytes),
                     plan.device == Device::kCuda ? "in host memory" : "on disk",
                     plan.device == Device::kCuda ? "the GPU" : "memory", most, info.experts.count,
                     format_bytes(most * slot), fewest);
}

}  // namespace

void plan(const PlanFlags& flags) {
  const std::unique_ptr<Checkpoint> checkpoint =
      hub::preview(flags.model.name, flags.model.quant, flags.model.projector);
  const ModelInfo info = describe_model(*checkpoint);
  RuntimeOptions options = options_of(flags, info);
  const Placement placement = flags.ram > 0 ? place_elsewhere(flags, info, options) : place(info, options);
  options.device = placement.device;
  const MemoryDemand& demand = placement.demand;

  print_field("format", checkpoint->describe());
  print_field("device", placement.device == Device::kCuda ? "cuda" : "cpu");
  print_field("weights", format_bytes(demand.weight_bytes));
  if (info.experts.count > 0) print_field("experts", describe_experts(info, placement));
  print_field("scratch", format_bytes(bytes_with(demand, 0) - demand.weight_bytes - demand.expert_bytes));
  print_field("cache", fmt::format("{} when full, for {} tokens",
                                   format_bytes(cache_bytes(demand, placement.cache.pages)),
                                   int64_t{placement.cache.pages.full} * kPageTokens));
  print_field("total", fmt::format("{} of the {} that it may take", format_bytes(placement.bytes),
                                   format_bytes(placement.free_bytes)));
  print_field("context", fmt::format("{} tokens", placement.cache.context));
  print_field("longest", fmt::format("{} tokens fit, of the model's {}",
                                     longest_context(info, options, placement.free_bytes), info.context));
  if (info.task == Task::kGenerate) print_speed(flags, info, placement, options);
}

}  // namespace turing::cli
