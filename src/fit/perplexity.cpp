#include "fit/perplexity.hpp"

#include <algorithm>
#include <cmath>
#include <utility>

#include "base/error.hpp"

namespace turing {
namespace {

struct Totals {
  int64_t tokens = 0;
  double surprise = 0;
  double baseline_surprise = 0;
  double divergence = 0;
  double agreements = 0;
};

// In double precision, because nearly equal models differ by less than a float's rounding of either.
double kl_divergence(const Scored& from, const Scored& to) {
  const double from_max = from.logits[likeliest(from)], to_max = to.logits[likeliest(to)];
  double from_total = 0, to_total = 0, weighted_gap = 0;
  for (size_t token = 0; token < from.logits.size(); ++token) {
    const double p = from.logits[token] - from_max, q = to.logits[token] - to_max;
    const double weight = std::exp(p);
    from_total += weight;
    to_total += std::exp(q);
    if (weight > 0) weighted_gap += weight * (p - q);
  }
  return weighted_gap / from_total + std::log(to_total / from_total);
}

std::vector<Scored> step_scores(Engine& engine) {
  std::vector<Scored> scores;
  for (const Event& event : engine.step()) {
    if (const auto* failed = event.as<Failed>()) throw Error(failed->message);
    if (const auto* scored = event.as<Scored>()) scores.push_back(*scored);
  }
  return scores;
}

void compare(std::span<const Scored> scores, std::span<const Scored> baseline, Totals& totals) {
  invariant(scores.size() == baseline.size(), "engines with the same limits take the same steps");
  for (size_t row = 0; row < scores.size(); ++row) {
    totals.baseline_surprise -= baseline[row].score.logprob;
    totals.divergence += kl_divergence(baseline[row], scores[row]);
    totals.agreements += likeliest(baseline[row]) == likeliest(scores[row]) ? 1 : 0;
  }
}

}  // namespace

std::vector<Chunk> cut_chunks(std::span<const Token> text, std::span<const Token> opening, int context,
                              int max_chunks) {
  if (context < 2 || context <= std::ssize(opening))
    fail("a context of {} leaves no token to predict", context);
  std::vector<Chunk> chunks;
  while (!text.empty() && opening.size() + text.size() >= 2 && std::ssize(chunks) < max_chunks) {
    const auto body = text.first(std::min(text.size(), context - opening.size()));
    Chunk& chunk = chunks.emplace_back(opening.begin(), opening.end());
    chunk.insert(chunk.end(), body.begin(), body.end());
    text = text.subspan(body.size());
  }
  if (chunks.empty()) fail("the text is too short: it has no token to predict");
  return chunks;
}

std::vector<Chunk> spread_evenly(std::vector<Chunk> all, int count) {
  std::vector<Chunk> chunks(std::min<size_t>(all.size(), count));
  for (size_t i = 0; i < chunks.size(); ++i) chunks[i] = std::move(all[i * all.size() / chunks.size()]);
  return chunks;
}

Evaluation evaluate(Engine& engine, Engine* baseline, std::span<const Chunk> chunks,
                    FunctionRef<void(int)> on_chunk) {
  Totals totals;
  int done = 0;
  for (const Chunk& chunk : chunks) {
    const Request request{
        .prompt = chunk, .max_tokens = 0, .logprobs = 1, .score_prompt = true, .use_cache = false};
    engine.submit(request);
    if (baseline != nullptr) baseline->submit(request);
    while (!engine.idle()) {
      const std::vector<Scored> scores = step_scores(engine);
      totals.tokens += std::ssize(scores);
      for (const Scored& scored : scores) totals.surprise -= scored.score.logprob;
      if (baseline != nullptr) compare(scores, step_scores(*baseline), totals);
    }
    on_chunk(++done);
  }
  const auto mean = [&](double total) { return total / static_cast<double>(totals.tokens); };
  Evaluation result{totals.tokens, std::exp(mean(totals.surprise))};
  if (baseline != nullptr) {
    result.comparison = {std::exp(mean(totals.baseline_surprise)), mean(totals.divergence),
                         mean(totals.agreements)};
  }
  return result;
}

}  // namespace turing
