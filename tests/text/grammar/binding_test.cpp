#include "text/grammar/binding.hpp"

#include <nlohmann/json.hpp>
#include <random>

#include "support/errors.hpp"
#include "text/binding/binder.hpp"
#include "text/grammar/regex.hpp"
#include "text/grammar/word_tokenizer.hpp"
#include "text/schema/notation.hpp"

namespace turing::grammar {
namespace {

std::vector<std::string> random_words(std::mt19937& random) {
  const char* const pieces[] = {"a",  "b",  "ab", "1", " ",  "é",   "\xC3", "山",
                                "\"", "\\", "\n", "<", "x>", "\":", "\",",  "}"};
  std::vector<std::string> words(600);
  for (std::string& word : words) {
    const size_t choices = random() % 2 == 0 ? 6 : std::size(pieces);
    for (size_t size = random() % 20 == 0 ? 40 : 1 + random() % 6; size > 0; --size)
      word += pieces[random() % choices];
  }
  return words;
}

Language languages_with_shortcuts(Grammar& grammar) {
  const Json source =
      Json::parse(R"({"type": "object", "required": ["a", "b", "ab"], "maxProperties": 5, "properties": {
      "a": {"type": "string", "minLength": 3, "maxLength": 9}, "b": {"type": "string", "minLength": 200, "maxLength": 260},
      "ab": {"type": "string", "pattern": "b1"}}})");
  const auto notation =
      std::make_shared<schema::Notation>(grammar, shapes_of(grammar, source, schema::Rigour::kRefuse));
  const auto until = [&](Language text, std::string_view end) {
    return grammar.sequence(
        {grammar.except(text, grammar.containing(grammar.literal(end))), grammar.literal(end)});
  };
  return grammar.sequence({until(Language::kAnything, "<x>"), until(matching(grammar, ".{0,300}"), "ab1"),
                           notation->value(schema::kRootShape)});
}

TEST(Binding, AllowsExactlyTheTokensThatCanBeRead) {
  std::mt19937 random(1);
  const WordTokenizer tokenizer(random_words(random), {"<x>"});
  const auto index = std::make_shared<const TokenIndex>(tokenizer);
  auto own = std::make_unique<Grammar>();
  const Language start = languages_with_shortcuts(*own);
  Binding binding(index, std::move(own), start);
  Grammar plain;
  const Language plain_start = languages_with_shortcuts(plain);

  int ends = 0;
  Binding::Place place = binding.start();
  Language state = plain_start;
  for (int step = 0; step < 4000; ++step) {
    std::vector<Token> readable;
    for (Token token = 0; token < tokenizer.size(); ++token) {
      const bool is_text =
          token != static_cast<uint8_t>(kControlLead) && token != static_cast<uint8_t>(kControlEnd);
      const bool can_be_read = is_text && plain.after(state, index->spelling(token)) != Language::kNothing;
      if (allows(*place.allowed, token) != can_be_read) FAIL() << step << ": " << index->spelling(token);
      if (can_be_read) readable.push_back(token);
    }
    if (readable.empty()) {
      ASSERT_TRUE(place.may_end);
      ++ends;
      place = binding.start();
      state = plain_start;
      continue;
    }
    const Token token = readable[random() % readable.size()];
    place = binding.after(place.state, token);
    state = plain.after(state, index->spelling(token));
  }
  EXPECT_GT(ends, 0);
}

TEST(Binder, CompilesEachDemandOnce) {
  const WordTokenizer tokenizer({});
  binding::Binder binder(tokenizer);
  const auto bind = [&](const char* regex) {
    return binder.bind({}, {.kind = Format::Kind::kRegex, .source = regex}, nullptr, {}, false).binding;
  };
  const auto first = bind("a+");
  EXPECT_NE(bind("b+"), first);
  EXPECT_EQ(bind("a+"), first);
}

TEST(Binder, AllowsForTheSpaceThatSentencePieceDrops) {
  const WordTokenizer tokenizer({" a", "  b", " b"});
  const auto bound = binding::Binder(tokenizer).bind(
      {}, {.kind = Format::Kind::kChoice, .choices = {"a", " b"}}, nullptr, {}, true);
  const auto mask = bound.binding->start().allowed;
  EXPECT_TRUE(allows(*mask, 'a') && allows(*mask, 256) && allows(*mask, 257));
  EXPECT_FALSE(allows(*mask, 258));
}

}  // namespace
}  // namespace turing::grammar
