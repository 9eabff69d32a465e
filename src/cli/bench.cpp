#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>
#include <utility>

#include "base/error.hpp"
#include "cli/commands.hpp"
#include "cli/terminal.hpp"
#include "fit/speed.hpp"
#include "runtime/adapters.hpp"
#include "runtime/lossy_modes.hpp"

namespace turing::cli {
namespace {

struct Speed {
  std::vector<double> runs;  // tokens a second

  double median() const {
    std::vector<double> sorted = runs;
    std::sort(sorted.begin(), sorted.end());
    return (sorted[(sorted.size() - 1) / 2] + sorted[sorted.size() / 2]) / 2;
  }
};

struct Measurements {
  Speed prefill;  // no runs when skipped
  std::vector<std::pair<DecodeLoad, Speed>> decode;
  int64_t peak_memory;
  int64_t kv_bytes;
  int64_t summary_bytes;  // of a page
  LookUps experts;        // while decoding
  Ceilings ceilings;
};

Speed repeat(const std::string& name, int repeats, FunctionRef<double()> time) {
  Speed speed;
  for (int run = 1; run <= repeats; ++run) {
    show_status(fmt::format("{}: run {} of {}", name, run, repeats));
    speed.runs.push_back(time());
  }
  return speed;
}

Measurements measure(Runtime& runtime, const BenchFlags& flags, const std::vector<DecodeLoad>& loads) {
  Engine& engine = runtime.engine();
  const int vocabulary = runtime.info().vocabulary;
  Measurements result{};
  time_prefill(engine, vocabulary, 1);  // wakes the threads or the device
  if (flags.prompt_tokens > 0) {
    result.prefill = repeat("prefill", flags.repeats,
                            [&] { return time_prefill(engine, vocabulary, flags.prompt_tokens); });
  }
  for (const DecodeLoad& load : loads) {
    result.decode.emplace_back(load, repeat(fmt::format("decode x{}", load.sequences), flags.repeats,
                                            [&] { return time_decode(engine, vocabulary, load); }));
  }
  result.kv_bytes = cache_bytes({.page_bytes = runtime.info().page_bytes,
                                 .window_page_bytes = runtime.info().window_page_bytes,
                                 .state_bytes = runtime.info().state_bytes},
                                {engine.scheduler().pool().peak(), engine.scheduler().windows().pool().peak(),
                                 engine.scheduler().states().pool().peak()});
  result.experts = engine.load().experts.decoding;
  result.peak_memory = peak_resident_memory();  // first, because measuring the ceilings takes memory too
  show_status("measuring the ceilings");
  result.ceilings = runtime.backend().measure_ceilings();
  return result;
}

// Quantised weights, which take under 12 bits each, are multiplied as integers where the device does so.
bool multiplies_integers(const ModelInfo& info, const Ceilings& ceilings) {
  return ceilings.int8_operations_per_second > 0 &&
         (info.weight_bytes - info.column_bytes) * 8 < info.parameters * 12;
}

// Counts the layers' matrix products alone.
double prefill_share(const ModelInfo& info, const Ceilings& ceilings, const Speed& speed) {
  const double ceiling = multiplies_integers(info, ceilings) ? ceilings.int8_operations_per_second
                                                             : ceilings.float_operations_per_second;
  return 2 * static_cast<double>(info.prefill_weights) * speed.median() / ceiling;
}

// A step reads the weights once, and each sequence's keys, values and recurrent state. Under an attention
// budget it reads every page's summary, and only some pages. Under sparsity, it skips the columns that all
// its sequences skip, as if they chose independently.
double decode_share(const ModelInfo& info, const Measurements& result, const DecodeLoad& load,
                    const Speed& speed) {
  const Modes& modes = info.modes;
  const double depth = load.depth + load.tokens / 2.0;
  const double attended =
      modes.attention_budget > 0 ? std::min<double>(depth, modes.attention_budget) : depth;
  const auto full_bytes =
      static_cast<double>(info.page_bytes - info.window_page_bytes - result.summary_bytes);
  const double cache_bytes = (attended * full_bytes + (attended < depth ? depth * result.summary_bytes : 0) +
                              std::min<double>(depth, info.window) * info.window_page_bytes) /
                             kPageTokens;
  const double step_bytes =
      info.step_bytes + (modes.sparsity - std::pow(modes.sparsity, load.sequences)) * info.column_bytes;
  const double token_bytes = step_bytes / load.sequences + cache_bytes + info.state_bytes;
  return token_bytes * speed.median() / result.ceilings.read_bytes_per_second;
}

// What an attention budget adds to a page.
int64_t summary_bytes_of(Checkpoint checkpoint, ModelInfo info, Modes modes) {
  apply_modes(checkpoint, info, modes);
  const int64_t with_summaries = info.page_bytes;
  modes.attention_budget = 0;
  apply_modes(checkpoint, info, modes);
  return with_summaries - info.page_bytes;
}

void print_timings_json(const Runtime& runtime, const BenchFlags& flags, const Measurements& result) {
  const ModelInfo& info = runtime.info();
  Json report{{"model", flags.model.name},
              {"device", runtime.backend().describe()},
              {"mode", spell(info.modes)},
              {"prefill", nullptr},
              {"decode", Json::array()}};
  if (!result.prefill.runs.empty()) {
    report["prefill"] = {{"tokens", flags.prompt_tokens},
                         {"tokens_per_second", result.prefill.median()},
                         {"runs", result.prefill.runs},
                         {"share_of_ceiling", prefill_share(info, result.ceilings, result.prefill)}};
  }
  for (const auto& [load, speed] : result.decode) {
    report["decode"].push_back({{"sequences", load.sequences},
                                {"depth", load.depth},
                                {"tokens", load.tokens},
                                {"tokens_per_second", speed.median()},
                                {"runs", speed.runs},
                                {"share_of_ceiling", decode_share(info, result, load, speed)}});
  }
  report["ceilings"] = {{"read_bytes_per_second", result.ceilings.read_bytes_per_second},
                        {"int8_operations_per_second", result.ceilings.int8_operations_per_second},
                        {"float_operations_per_second", result.ceilings.float_operations_per_second}};
  if (const LookUps experts = result.experts; experts.total() > 0)
    report["expert_lookups"] = {
        {"hit", experts.hits}, {"prefetched", experts.prefetched}, {"miss", experts.misses}};
  report["weight_bytes"] = info.weight_bytes;
  report["kv_bytes"] = result.kv_bytes;
  report["peak_memory_bytes"] = result.peak_memory;
  print(report.dump(2, ' ', false, Json::error_handler_t::replace) + '\n');
}

void print_timings(const Runtime& runtime, const BenchFlags& flags, const Measurements& result) {
  const ModelInfo& info = runtime.info();
  const Ceilings& ceilings = result.ceilings;
  const auto print_speed = [](const std::string& name, const Speed& speed, double share,
                              const char* ceiling) {
    print_field(name, fmt::format("{:.1f} tokens/s, {:.0f}% of the {} ceiling", speed.median(), 100 * share,
                                  ceiling));
  };
  print_field("model", flags.model.name);
  print_field("device", runtime.backend().describe());
  if (!info.modes.is_exact()) print_field("mode", spell(info.modes));
  if (!result.prefill.runs.empty()) {
    print_speed(fmt::format("prefill {}", flags.prompt_tokens), result.prefill,
                prefill_share(info, ceilings, result.prefill),
                multiplies_integers(info, ceilings) ? "int8" : "float");
  }
  for (const auto& [load, speed] : result.decode) {
    print_speed(fmt::format("decode {} x {}", load.sequences, load.tokens), speed,
                decode_share(info, result, load, speed), "read");
  }
  if (const LookUps experts = result.experts; experts.total() > 0) {
    print_field("experts", fmt::format("{}% hit, {}% prefetched", 100 * experts.hits / experts.total(),
                                       100 * experts.prefetched / experts.total()));
  }
  print_field("read ceiling", fmt::format("{:.1f} GB/s", ceilings.read_bytes_per_second / 1e9));
  if (ceilings.int8_operations_per_second > 0) {
    print_field("int8 ceiling", fmt::format("{:.0f} GOP/s", ceilings.int8_operations_per_second / 1e9));
  }
  print_field("float ceiling", fmt::format("{:.0f} GFLOP/s", ceilings.float_operations_per_second / 1e9));
  print_field("weights", format_bytes(info.weight_bytes));
  print_field("KV cache in use", format_bytes(result.kv_bytes));
  print_field("peak host memory", format_bytes(result.peak_memory));
}

}  // namespace

void bench(const BenchFlags& flags) {
  RuntimeOptions options = flags.model.runtime;
  options.speculation.is_on = false;
  options.is_trial = true;
  options.context = std::max(flags.prompt_tokens, 1);
  std::vector<DecodeLoad> loads;
  for (const int sequences : flags.tokens > 0 ? flags.sequences : std::vector<int>{}) {
    loads.push_back({sequences, flags.depth, flags.tokens});
    options.context = std::max(options.context, loads.back().context(kStepRows));
    options.sequences = std::max(options.sequences, sequences);
  }
  ModelFiles files =
      open_generator(flags.model.name, flags.model.quant, download_progress(), flags.model.projector);
  refuse_adapter(files, "turing bench");
  const int64_t summary_bytes =
      options.modes.attention_budget > 0 ? summary_bytes_of(*files.checkpoint, files.info, options.modes) : 0;
  Runtime runtime(std::move(files), options);
  Measurements result = measure(runtime, flags, loads);
  result.summary_bytes = summary_bytes;
  (flags.json ? print_timings_json : print_timings)(runtime, flags, result);
}

}  // namespace turing::cli
