#include "cli/transfer_trial.hpp"

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>

#include "cli/stage.hpp"
#include "cli/table.hpp"
#include "engine/given.hpp"
#include "models/transfer_map.hpp"
#include "runtime/adapters.hpp"

namespace turing::cli {
namespace {

// The model computes the scored tokens itself, so a longer run of them would hide what the prompt lacks.
constexpr int kScoredTokens = 64;
constexpr int kShortestPrompt = 256;
constexpr int kLeastChunk = 2 * kScoredTokens;

double loss_of(const Verdict& verdict) { return std::log(verdict.perplexity); }

std::vector<std::pair<const char*, const Verdict*>> verdicts_of(const TransferTrial::Result& result) {
  return {{"exact", &result.exact},
          {"transferred", &result.transferred},
          {"source alone", &result.source_alone},
          {"wrong text", &result.wrong_text},
          {"no context", &result.no_context}};
}

// A chunk's prompts grow, so each finds the last one in the cache.
Contender with_cache(
    const Entrant& entrant, std::function<void(Request&)> change = [](Request&) {}) {
  const auto prepare = [own = entrant.contender.prepare, change = std::move(change)](Engine& engine,
                                                                                     Request& request) {
    own(engine, request);
    request.use_cache = true;
    change(request);
  };
  return {entrant.contender.load, prepare};
}

}  // namespace

void check_pair(const ModelFiles& source, const ModelFiles& target, const std::string& source_name,
                int chunk) {
  refuse_adapter(source, "a transfer");
  if (const std::string why = given_obstacle(target.info); !why.empty())
    fail("the model cannot be given keys and values: {}", why);
  if (const std::string why = given_obstacle(source.info); !why.empty())
    fail("the keys and values of {} cannot be read: {}", source_name, why);
  require_same_tokens(source, target, source_name);
  if (const int tokens = target.text.tokenizer->size();
      source.info.vocabulary < std::min(tokens, target.info.vocabulary))
    fail("{} has another tokenizer than the model: it knows {} of {} tokens", source_name,
         source.info.vocabulary, tokens);
  if (chunk < kLeastChunk)
    fail("a transfer needs a context of at least {} tokens, not {}", kLeastChunk, chunk);
  if (chunk > source.info.context)
    fail("a context of {} tokens is longer than that of {}, {}", chunk, source_name, source.info.context);
}

double TransferTrial::Result::gap_closed(const Verdict& verdict) const {
  return (loss_of(source_alone) - loss_of(verdict)) / (loss_of(source_alone) - loss_of(exact));
}

bool TransferTrial::Result::is_worthwhile() const {
  return std::max(exact.perplexity, transferred.perplexity) < source_alone.perplexity &&
         transferred.perplexity < wrong_text.perplexity;
}

std::string TransferTrial::Result::summary() const {
  return fmt::format(
      "a loss of {:.3f}, against {:.3f} exact, {:.3f} for the source alone and {:.3f} from the wrong text",
      loss_of(transferred), loss_of(exact), loss_of(source_alone), loss_of(wrong_text));
}

std::string TransferTrial::Result::table() const {
  std::vector<std::vector<std::string>> lines{{"cache", "loss", "perplexity", "gap closed", "KL", "top-1"}};
  for (const auto& [label, verdict] : verdicts_of(*this)) {
    const bool is_compared = verdict != &source_alone;
    lines.push_back(
        {label, fmt::format("{:.4f}", loss_of(*verdict)), fmt::format("{:.3f}", verdict->perplexity),
         exact.perplexity < source_alone.perplexity ? fmt::format("{:.1f}%", 100 * gap_closed(*verdict))
                                                    : "-",
         is_compared ? fmt::format("{:.3g}", verdict->kl_divergence) : "-",
         is_compared ? fmt::format("{:.1f}%", 100 * verdict->top1_agreement) : "-"});
  }
  return fmt::format("{} tokens scored, {} after each prompt of {} to {} tokens\n\n{}", exact.tokens,
                     kScoredTokens, shortest_prompt, longest_prompt, lay_out(lines));
}

Json TransferTrial::Result::json() const {
  Json report{
      {"tokens", exact.tokens}, {"shortest_prompt", shortest_prompt}, {"longest_prompt", longest_prompt}};
  for (const auto& [label, verdict] : verdicts_of(*this)) {
    Json row{{"cache", label}, {"loss", loss_of(*verdict)}, {"perplexity", verdict->perplexity}};
    if (exact.perplexity < source_alone.perplexity) row["gap_closed"] = gap_closed(*verdict);
    if (verdict != &source_alone)
      row.update({{"kl_divergence", verdict->kl_divergence}, {"top1_agreement", verdict->top1_agreement}});
    report["rows"].push_back(std::move(row));
  }
  return report;
}

TransferTrial::TransferTrial(std::span<const Chunk> chunks) : chunks_(chunks) {
  const int size = static_cast<int>(chunks.front().size());
  if (chunks.back().size() < chunks.front().size()) chunks_ = chunks.first(chunks.size() - 1);
  if (chunks_.size() < 2 || size < kLeastChunk)
    fail(
        "the text is too short for two whole chunks to measure on; give a longer one, or a smaller "
        "--context");
  for (const Chunk& chunk : chunks_) {
    for (int prompt = std::min(kShortestPrompt, size / 2); prompt + kScoredTokens <= size;
         prompt += kScoredTokens)
      samples_.push_back({{chunk.begin(), chunk.begin() + prompt + kScoredTokens}, prompt});
  }
}

const Chunk& TransferTrial::unrelated_to(std::span<const Token> prompt) const {
  const auto own = std::ranges::find_if(
      chunks_, [&](const Chunk& chunk) { return std::equal(prompt.begin(), prompt.end(), chunk.begin()); });
  return chunks_[(own - chunks_.begin() + chunks_.size() / 2) % chunks_.size()];
}

TransferTrial::Result TransferTrial::hold(const std::function<ModelFiles()>& open, const std::string& source,
                                          const RuntimeOptions& options) const {
  const ModelFiles files = open();
  const int context = static_cast<int>(chunks_.front().size());
  const Entrant exact = enter(files, open, {}, options, context),
                transferred = enter(files, open, {.source = source}, options, context);
  const int tail = read_transfer_map(*files.checkpoint, files.info, nullptr).native_tail;
  const int opening = static_cast<int>(files.text.tokenizer->encode_prompt("").size());
  const auto mislead = [&](Request& request) {
    std::copy_n(unrelated_to(request.prompt).begin(), request.first_scored - tail, request.prompt.begin());
  };
  const auto cut = [&](Request& request) {
    request.prompt.erase(request.prompt.begin() + opening,
                         request.prompt.begin() + request.first_scored - tail);
    request.first_decoded = request.first_scored = opening + tail;
  };
  const Contender contenders[] = {with_cache(transferred), with_cache(transferred, mislead),
                                  with_cache(exact, cut)};
  const std::vector<Verdict> verdicts =
      Referee(samples_, with_cache(exact), {files.info.vocabulary, room_for_predictions()})
          .judge(contenders, Stage("scoring the transfer"));

  // Its vocabulary may be padded otherwise, so it is held against no other model.
  const auto open_source = [&] { return open_model(source, "", {}, hub::kNoProjector); };
  const ModelFiles source_files = open_source();
  const Verdict alone = Referee(samples_, with_cache(enter(source_files, open_source, {}, options, context)),
                                {source_files.info.vocabulary, room_for_predictions()})
                            .judge({}, Stage("scoring the source alone"))[0];
  return {samples_.front().first_decoded,
          samples_.back().first_decoded,
          verdicts[0],
          verdicts[1],
          verdicts[2],
          verdicts[3],
          alone};
}

}  // namespace turing::cli
