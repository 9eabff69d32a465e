#include <fmt/ranges.h>

#include <algorithm>

#include "cli/comparison.hpp"
#include "cli/input.hpp"
#include "cli/stage.hpp"
#include "fit/answers.hpp"
#include "fit/needle.hpp"

namespace turing::cli {
namespace {

constexpr int kDefaultHaystack = 2048;

struct Haystack {
  int context;
  std::vector<Needle> needles;
};

std::vector<Haystack> make_haystacks(const NeedleFlags& flags, const ModelFiles& files,
                                     const std::vector<int>& contexts) {
  const Tokenizer& tokenizer = *files.text.tokenizer;
  std::vector<Token> text;
  if (flags.data) text = encode_text(tokenizer, read_text_file(*flags.data));
  if (flags.data && text.empty()) fail("{} is empty", *flags.data);
  std::vector<Haystack> haystacks;
  for (const int context : contexts) {
    for (int number = 0; number < flags.haystacks; ++number) {
      // Without given depths, the needles of all haystacks together lie evenly.
      std::vector<double> depths = flags.depths;
      for (int needle = 0; flags.depths.empty() && needle < flags.needles; ++needle)
        depths.push_back((needle + (number + 0.5) / flags.haystacks) / flags.needles);
      const uint64_t seed = flags.seed ^ (uint64_t{1} * context << 36) ^ (uint64_t{1} * number << 20);
      Haystack& haystack =
          haystacks.emplace_back(context, hide_needles(tokenizer, text, context, depths, seed));
      for (Needle& needle : haystack.needles) needle.request.end_tokens = files.defaults.end_tokens;
    }
  }
  return haystacks;
}

Showing search(const Entrant& entrant, const std::vector<Haystack>& haystacks) {
  std::map<int, std::pair<int, int>> by_context;  // found, and asked
  Json details = Json::array();
  DecodeTimer longest, others;
  const Stage stage(entrant.label);
  entrant.contender.load([&](Engine& engine) {
    for (int done = 0; const auto& [context, needles] : haystacks) {
      for (const Needle& needle : needles) {
        const Answer answer =
            answer_all(engine, std::span(&needle.request, 1), 1, entrant.contender.prepare,
                       context == haystacks.back().context ? longest : others, [](int) {})[0];
        const bool is_found = needle.is_found_in(answer.text);
        by_context[context].first += is_found ? 1 : 0;
        ++by_context[context].second;
        details.push_back({{"context", context},
                           {"depth", needle.depth},
                           {"number", needle.number},
                           {"reply", answer.text},
                           {"found", is_found},
                           {"prompt_tokens", needle.request.prompt.size()},
                           {"cached_tokens", answer.cached_tokens}});
      }
      stage(static_cast<double>(++done) / static_cast<double>(haystacks.size()));
    }
  });

  Showing showing{.tokens_per_second = longest.tokens_per_second()};
  int found = 0;
  for (const auto& [context, counts] : by_context) {
    showing.cells.push_back(fmt::format("{}/{}", counts.first, counts.second));
    found += counts.first;
  }
  showing.quality = 100.0 * found / static_cast<double>(details.size());
  showing.cells.push_back(fmt::format("{:.1f}%", showing.quality));
  showing.figures = {{"found", found}, {"asked", details.size()}, {"needles", details}};
  return showing;
}

}  // namespace

void eval_needle(const NeedleFlags& flags) {
  const ModelFiles files = open_generator(flags.model);
  std::vector<int> contexts(flags.contexts.begin(), flags.contexts.end());
  if (contexts.empty()) contexts = {std::min(kDefaultHaystack, files.info.context)};
  Comparison comparison(flags, files, flags.model.runtime, contexts.back());
  const std::vector<Haystack> haystacks = make_haystacks(flags, files, contexts);

  std::vector<Showing> showings;
  for (const Entrant& entrant : comparison.entrants()) showings.push_back(search(entrant, haystacks));
  std::vector<std::string> headings;
  headings.reserve(contexts.size() + 1);
  for (const int context : contexts) headings.push_back(fmt::format("at {}", context));
  headings.emplace_back("found");
  const size_t needles = haystacks[0].needles.size();
  comparison.report(fmt::format("{} needles in each of {} haystacks, at {} tokens", needles, flags.haystacks,
                                fmt::join(contexts, ", ")),
                    {{"contexts", contexts}, {"haystacks", flags.haystacks}, {"seed", flags.seed}},
                    std::move(headings), showings, {"needles found, %"});
}

}  // namespace turing::cli
