#include <algorithm>
#include <utility>

#include "cli/comparison.hpp"
#include "cli/input.hpp"
#include "cli/stage.hpp"
#include "fit/chats.hpp"
#include "fit/perplexity.hpp"
#include "runtime/adapters.hpp"

namespace turing::cli {
namespace {

constexpr int kDefaultScoredChunk = 512;
// One model's expert cache is still empty when the other sees what is free.
constexpr double kShareForEach = 0.45;
constexpr int kDefaultChats = 4;
constexpr int kChatsAtOnce = 16;

std::vector<Chunk> tokenize(const ModelFiles& files, const std::string& text, int context, int max_chunks) {
  const Tokenizer& tokenizer = *files.text.tokenizer;
  return cut_chunks(encode_text(tokenizer, text), tokenizer.encode_prompt(""), context,
                    max_chunks > 0 ? max_chunks : INT32_MAX);
}

void print_evaluation_json(const Evaluation& result, size_t chunks, int context) {
  Json report{
      {"chunks", chunks}, {"context", context}, {"tokens", result.tokens}, {"perplexity", result.perplexity}};
  if (result.comparison) {
    report["baseline_perplexity"] = result.comparison->baseline_perplexity;
    report["kl_divergence"] = result.comparison->kl_divergence;
    report["top1_agreement"] = result.comparison->top1_agreement;
  }
  print(report.dump(2) + '\n');
}

void print_evaluation(const Evaluation& result, size_t chunks, int context) {
  print_field("chunks", fmt::format("{} of up to {} tokens", chunks, context));
  print_field("tokens scored", std::to_string(result.tokens));
  print_field("perplexity", fmt::format("{:.4f}", result.perplexity));
  if (!result.comparison) return;
  print_field("baseline perplexity", fmt::format("{:.4f}", result.comparison->baseline_perplexity));
  print_field("mean KL divergence", fmt::format("{:.4g}", result.comparison->kl_divergence));
  print_field("top-1 agreement", fmt::format("{:.2f}%", 100 * result.comparison->top1_agreement));
}

// Without any mode there is no table, and a baseline advances beside the model.
void evaluate_weights(const PerplexityFlags& flags, ModelFiles files, const std::string& text, int context) {
  RuntimeOptions options = flags.model.runtime;
  options.speculation.is_on = false;  // nothing is generated
  options.is_trial = true;
  options.context = context;
  const std::vector<Chunk> chunks = tokenize(files, text, options.context, flags.chunks);

  std::optional<ModelFiles> baseline_files;
  if (flags.baseline) {
    ModelFiles other = open_generator({*flags.baseline});
    refuse_adapter(other, "--baseline");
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
  (flags.json ? print_evaluation_json : print_evaluation)(result, chunks.size(), options.context);
}

std::vector<Messages> read_exchanges(const std::string& path) {
  std::vector<Messages> exchanges;
  for_each_json_line(path, [&](const Json& record, const std::string& origin) {
    Json turns;
    for (const char* key : {"question", "prompt", "turns"}) turns = record.value(key, turns);
    if (turns.is_string()) turns = Json::array({turns});
    if (!turns.is_array() || turns.empty() || !std::ranges::all_of(turns, &Json::is_string))
      fail(R"({} has neither "turns", a list of texts, nor a "prompt" or a "question")", origin);
    exchanges.push_back(turns.get<Messages>());
  });
  return exchanges;
}

// The replies are the first row's.
std::vector<Sample> write_chats(const PerplexityFlags& flags, std::vector<Messages> exchanges, int context) {
  const int chats = flags.chunks > 0 ? flags.chunks : kDefaultChats;
  RuntimeOptions options = flags.model.runtime;
  options.modes = {};
  options.is_trial = true;
  options.context = context;
  options.sequences = std::min(chats, kChatsAtOnce);
  ModelFiles files = open_generator(flags.baseline ? ModelFlags{*flags.baseline} : flags.model);
  if (files.text.chat_template.empty())
    fail("{} holds prompts, but the model has no chat template", *flags.data);
  Runtime runtime(std::move(files), options);
  const auto prompt = [&](std::span<const std::string> turns) {
    return ask_in_chat(runtime.prompter(), turns);
  };
  const Stage stage("the model writes its replies");
  return hold_chats(runtime.engine(), std::move(exchanges), {chats, context, flags.max_tokens, prompt},
                    stage);
}

void compare(Comparison& comparison, const std::vector<Sample>& samples, const Referee::Options& options,
             int context, const char* unit) {
  std::vector<Contender> contenders;
  for (const Entrant& entrant : comparison.entrants()) contenders.push_back(entrant.contender);
  const Stage stage("scoring");
  const std::vector<Verdict> verdicts =
      Referee(samples, contenders[0], options).judge(std::span(contenders).subspan(1), stage);

  std::vector<Showing> showings;
  for (const Verdict& verdict : verdicts) {
    const double change = verdict.perplexity / verdicts[0].perplexity - 1;
    showings.push_back(
        {{fmt::format("{:.4f}", verdict.perplexity), fmt::format("{:+.2f}%", 100 * change),
          fmt::format("{:.3g}", verdict.kl_divergence), fmt::format("{:.2f}%", 100 * verdict.top1_agreement)},
         {{"perplexity", verdict.perplexity},
          {"perplexity_change", change},
          {"kl_divergence", verdict.kl_divergence},
          {"top1_agreement", verdict.top1_agreement}},
         100 * change,
         verdict.tokens_per_second});
  }
  size_t longest = 0;
  for (const Sample& sample : samples) longest = std::max(longest, sample.tokens.size());
  comparison.report(fmt::format("{} tokens scored, in {} {} of up to {}", verdicts[0].tokens, samples.size(),
                                unit, longest),
                    {{unit, samples.size()}, {"context", context}, {"tokens", verdicts[0].tokens}},
                    {"perplexity", "change", "KL", "top-1"}, showings, {"rise in perplexity, %", true});
}

}  // namespace

void eval_perplexity(const PerplexityFlags& flags) {
  const bool has_chats = !flags.is_text && lower(*flags.data).ends_with(".jsonl");
  std::vector<Messages> exchanges = has_chats ? read_exchanges(*flags.data) : std::vector<Messages>();
  const std::string text = has_chats ? "" : read_text_file(*flags.data);
  if (!has_chats && text.empty()) fail("{} is empty", *flags.data);

  ModelFiles files = open_generator(flags.model);
  const RuntimeOptions& options = flags.model.runtime;
  const int context =
      options.context > 0 ? options.context : std::min(kDefaultScoredChunk, files.info.context);
  if (!has_chats && !flags.plot && flags.variants.empty() && options.modes.is_exact() &&
      !files.defaults.adapter)
    return evaluate_weights(flags, std::move(files), text, context);

  Comparison comparison(flags, files, options, context, Referee::kTimedTokens);
  std::vector<Sample> samples;
  if (has_chats) {
    samples = write_chats(flags, std::move(exchanges), context);
  } else {
    for (Chunk& chunk : tokenize(files, text, context, flags.chunks)) samples.push_back({std::move(chunk)});
  }
  if (std::ranges::any_of(flags.variants, [](const Variant& variant) {
        return !variant.cold.empty() || !variant.source.empty();
      }))
    std::ranges::for_each(samples, leave_prefix_to_go_cold);
  compare(comparison, samples, {files.info.vocabulary, room_for_predictions(), true}, context,
          has_chats ? "chats" : "chunks");
}

}  // namespace turing::cli
