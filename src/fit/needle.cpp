#include "fit/needle.hpp"

#include <algorithm>
#include <array>
#include <utility>

#include "base/error.hpp"
#include "fit/drafter/dice.hpp"

namespace turing {
namespace {

using drafter::Dice;

constexpr int kReplyTokens = 12;
constexpr int kLongestSentence = 48;  // in tokens

// All of the wording is model-written. The subjects share no phrase, or a small model would mix them up.
constexpr std::array<std::string_view, kMostNeedles> kSubjects{"population of Marwick",
                                                               "serial number of the old piano",
                                                               "password for the lighthouse",
                                                               "height of Mount Kelso in inches",
                                                               "price of the diamond crown",
                                                               "winning lottery ticket",
                                                               "postcode of the wizard's tower",
                                                               "mileage on the green tractor",
                                                               "combination of the bank safe",
                                                               "telephone extension of Professor Quill",
                                                               "weight of the iron anchor in grams",
                                                               "record score in the pinball contest",
                                                               "count of penguins on Frost Island",
                                                               "launch code for the silver rocket",
                                                               "age of the glacier in years",
                                                               "licence plate of the purple bus",
                                                               "salary of the circus juggler",
                                                               "invoice total for the wedding cake",
                                                               "catalogue entry for the rare stamp",
                                                               "distance to the comet in miles",
                                                               "bounty on Captain Redbeard",
                                                               "attendance at the chess final",
                                                               "passport identifier of the spy",
                                                               "word count of the dragon novel",
                                                               "radio frequency of the submarine",
                                                               "insurance value of the violin",
                                                               "tracking reference of the lost parcel",
                                                               "size of the bee colony",
                                                               "patent filing for the folding umbrella",
                                                               "volume of the reservoir in litres",
                                                               "badge of the night inspector",
                                                               "budget for the dinosaur museum"};
constexpr std::array kPeople{"The baker",    "A neighbour", "The teacher", "An old sailor",
                             "The gardener", "A visitor",   "The doctor",  "A young farmer"};
constexpr std::array kDeeds{"walked slowly past", "painted a picture of", "wrote a letter about",
                            "waited beside",      "went looking for",     "talked for hours about",
                            "swept the path to",  "took the children to"};
constexpr std::array kPlaces{"the mill",    "the stone bridge", "the market", "the orchard",
                             "the harbour", "the town hall",    "the school", "the railway station"};
constexpr std::array kTimes{
    "before breakfast",  "in the rain",     "after the harvest",  "at dusk",
    "on a cold morning", "during the fair", "late in the spring", "as the bells rang"};

std::vector<Token> encode(const Tokenizer& tokenizer, std::string text) {
  return tokenizer.encode({std::move(text)});
}

void append(std::vector<Token>& to, std::span<const Token> tokens) {
  to.insert(to.end(), tokens.begin(), tokens.end());
}

std::vector<Token> draw_hay(const Tokenizer& tokenizer, std::span<const Token> text, size_t size,
                            Dice& dice) {
  std::vector<Token> hay;
  if (!text.empty()) {
    if (text.size() < size)
      fail("the haystack's text has {} tokens, but this context needs {}", text.size(), size);
    append(hay, text.subspan(dice.below(text.size() - size + 1), size));
  }
  while (hay.size() < size) {
    std::string sentence;
    for (const auto& choices : {kPeople, kDeeds, kPlaces, kTimes})
      sentence += fmt::format(" {}", choices[dice.below(choices.size())]);
    append(hay, encode(tokenizer, sentence + '.'));
  }
  hay.resize(size);
  return hay;
}

// The last end of a sentence up to `position`, if one is near.
size_t sentence_end(const Tokenizer& tokenizer, std::span<const Token> hay, size_t position) {
  for (size_t end = position; end > 0 && position - end < kLongestSentence; --end) {
    const std::string_view last = tokenizer.bytes(hay[end - 1]);
    if (last.ends_with('.') || last.ends_with('\n')) return end;
  }
  return position;
}

}  // namespace

bool Needle::is_found_in(std::string_view reply) const {
  constexpr std::string_view kDigits = "0123456789";
  reply.remove_prefix(std::min(reply.find_first_of(kDigits), reply.size()));
  return reply.substr(0, reply.find_first_not_of(kDigits)) == number;
}

std::vector<Needle> hide_needles(const Tokenizer& tokenizer, std::span<const Token> text, int context,
                                 std::span<const double> depths, uint64_t seed) {
  if (depths.size() > kMostNeedles)
    fail("a haystack holds at most {} needles, not {}", kMostNeedles, depths.size());
  Dice dice(seed);
  std::vector subjects(kSubjects.begin(), kSubjects.end());
  dice.shuffle(subjects);
  std::vector ascending(depths.begin(), depths.end());
  std::ranges::sort(ascending);

  std::vector<Token> haystack =
      tokenizer.encode_prompt("Some important numbers are hidden in this text.\n\n");
  std::vector<Needle> needles;
  std::vector<std::vector<Token>> facts, questions;
  size_t taken = haystack.size() + kReplyTokens;
  for (const double depth : ascending) {
    const std::string_view subject = subjects[needles.size()];
    needles.push_back({depth, std::to_string(100'000 + dice.below(900'000))});
    facts.push_back(encode(tokenizer, fmt::format(" The {} is {}.", subject, needles.back().number)));
    questions.push_back(encode(tokenizer, fmt::format("\n\nQuestion: What is the {0}?\n"
                                                      "Answer: The {0} is",
                                                      subject)));
    taken += facts.back().size();
  }
  taken += std::ranges::max(questions, {}, &std::vector<Token>::size).size();
  if (std::cmp_greater(taken, context))
    fail("{} needles and a question take {} tokens, but the context is {}", needles.size(), taken, context);

  const std::vector<Token> hay = draw_hay(tokenizer, text, context - taken, dice);
  size_t used = 0;
  for (size_t index = 0; index < needles.size(); ++index) {
    const auto wanted = static_cast<size_t>(needles[index].depth * static_cast<double>(hay.size()));
    const size_t place = std::max(used, sentence_end(tokenizer, hay, wanted));
    append(haystack, std::span(hay).subspan(used, place - used));
    append(haystack, facts[index]);
    used = place;
  }
  append(haystack, std::span(hay).subspan(used));

  for (size_t index = 0; index < needles.size(); ++index) {
    Request& request = needles[index].request;
    request = {.prompt = haystack,
               .sampling = {.temperature = 0},
               .max_tokens = kReplyTokens,
               .boundaries = {static_cast<int>(haystack.size())}};
    append(request.prompt, questions[index]);
  }
  return needles;
}

}  // namespace turing
