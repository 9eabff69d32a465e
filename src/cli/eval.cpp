#include <algorithm>
#include <nlohmann/json.hpp>
#include <utility>

#include "base/error.hpp"
#include "cli/commands.hpp"
#include "cli/input.hpp"
#include "cli/terminal.hpp"
#include "fit/perplexity.hpp"

namespace turing::cli {
namespace {

constexpr int kDefaultContext = 512;
// One model's expert cache is still empty when the other sees what is free.
constexpr double kShareForEach = 0.45;

std::vector<Chunk> tokenize(const ModelFiles& files, const MarkedText& text, int context, int max_chunks) {
  const Tokenizer& tokenizer = *files.text.tokenizer;
  return cut_chunks(tokenizer.encode(text), tokenizer.encode_prompt(""), context, max_chunks);
}

void print_json(const Evaluation& result, size_t chunks, int context) {
  Json report{
      {"chunks", chunks}, {"context", context}, {"tokens", result.tokens}, {"perplexity", result.perplexity}};
  if (result.comparison) {
    report["baseline_perplexity"] = result.comparison->baseline_perplexity;
    report["kl_divergence"] = result.comparison->kl_divergence;
    report["top1_agreement"] = result.comparison->top1_agreement;
  }
  print(report.dump(2) + '\n');
}

void print_table(const Evaluation& result, size_t chunks, int context) {
  print_field("chunks", fmt::format("{} of up to {} tokens", chunks, context));
  print_field("tokens scored", std::to_string(result.tokens));
  print_field("perplexity", fmt::format("{:.4f}", result.perplexity));
  if (!result.comparison) return;
  print_field("baseline perplexity", fmt::format("{:.4f}", result.comparison->baseline_perplexity));
  print_field("mean KL divergence", fmt::format("{:.4g}", result.comparison->kl_divergence));
  print_field("top-1 agreement", fmt::format("{:.2f}%", 100 * result.comparison->top1_agreement));
}

}  // namespace

void eval_perplexity(const PerplexityFlags& flags) {
  MarkedText text{read_text_file(flags.text)};
  if (text.text.empty()) fail("{} is empty", flags.text);
  text.quoted = {{0, text.text.size()}};

  ModelFiles files =
      open_generator(flags.model.name, flags.model.quant, download_progress(), flags.model.projector);
  RuntimeOptions options = flags.model.runtime;
  options.speculation.is_on = false;  // nothing is generated
  if (options.context == 0) options.context = std::min(kDefaultContext, files.info.context);
  const std::vector<Chunk> chunks = tokenize(files, text, options.context, flags.chunks);

  std::optional<ModelFiles> baseline_files;
  if (flags.baseline) {
    ModelFiles other = open_generator(*flags.baseline, "", download_progress());
    if (other.info.vocabulary != files.info.vocabulary) {
      fail("the baseline has a vocabulary of {} tokens, but the model has {}", other.info.vocabulary,
           files.info.vocabulary);
    }
    if (tokenize(other, text, options.context, flags.chunks) != chunks) {
      fail("the baseline and the model split the text into different tokens");
    }
    baseline_files = std::move(other);
    options.cache_share = kShareForEach;
  }
  Runtime runtime(std::move(files), options);
  std::optional<Runtime> baseline;
  if (baseline_files) baseline.emplace(std::move(*baseline_files), options);

  const Evaluation result =
      evaluate(runtime.engine(), baseline ? &baseline->engine() : nullptr, chunks,
               [&](int done) { show_status(fmt::format("{} of {} chunks", done, chunks.size())); });
  (flags.json ? print_json : print_table)(result, chunks.size(), options.context);
}

}  // namespace turing::cli
