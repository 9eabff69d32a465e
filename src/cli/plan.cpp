#include "cli/commands.hpp"
#include "cli/terminal.hpp"
#include "server/model_pool.hpp"

namespace turing::cli {
namespace {

RuntimeOptions options_of(const PlanFlags& flags, const ModelInfo& info) {
  if (flags.serves) return server::options_for(info, flags.model.runtime, 1);
  RuntimeOptions options = flags.model.runtime;
  options.sequences = 1;
  return options;
}

}  // namespace

void plan(const PlanFlags& flags) {
  const std::unique_ptr<Checkpoint> checkpoint =
      hub::preview(flags.model.name, flags.model.quant, flags.model.projector);
  const ModelInfo info = describe_model(*checkpoint);
  RuntimeOptions options = options_of(flags, info);
  const Placement placement = place(info, options);
  options.device = placement.device;
  const MemoryDemand& demand = placement.demand;
  const int64_t without_cache = bytes_with(demand, 0);

  print_field("format", checkpoint->describe());
  print_field("device", placement.device == Device::kCuda ? "cuda" : "cpu");
  print_field("weights", format_bytes(demand.weight_bytes));
  print_field("scratch", format_bytes(without_cache - demand.weight_bytes));
  print_field("cache",
              fmt::format("{} when full, for {} tokens", format_bytes(placement.bytes - without_cache),
                          int64_t{placement.cache.pages.full} * kPageTokens));
  print_field("total", fmt::format("{} of the {} that it may take", format_bytes(placement.bytes),
                                   format_bytes(placement.free_bytes)));
  print_field("context", fmt::format("{} tokens", placement.cache.context));
  print_field("longest", fmt::format("{} tokens fit, of the model's {}",
                                     longest_context(info, options, placement.free_bytes), info.context));
}

}  // namespace turing::cli
