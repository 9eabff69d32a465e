// Parts: "schema", "regex", "grammar" or "tools"; its source; for tools, a chat template that names a syntax.
#include <nlohmann/json.hpp>
#include <random>

#include "fuzz/fuzz.hpp"
#include "text/binding/binder.hpp"
#include "text/grammar/word_tokenizer.hpp"

namespace turing {
namespace {

constexpr int kLongestWalk = 24;

// Takes allowed tokens at random, and returns their text if they make a whole reply.
std::optional<std::string> walk(grammar::Binding& binding, const Tokenizer& tokenizer) {
  std::minstd_rand random;
  std::string text;
  grammar::Binding::Place place = binding.start();
  for (int length = 0; length < kLongestWalk; ++length) {
    Token token = static_cast<Token>(random() % tokenizer.size());
    int tried = 0;
    for (; tried < tokenizer.size() && !allows(*place.allowed, token); ++tried)
      token = (token + 1) % tokenizer.size();
    if (tried == tokenizer.size()) break;
    text += tokenizer.bytes(token);
    place = binding.after(place.state, token);
  }
  return place.may_end ? std::optional(text) : std::nullopt;
}

}  // namespace

void fuzz::consume(std::string_view input) {
  using enum Format::Kind;
  static const WordTokenizer tokenizer({"\"}", "é", "😀", "true", "\\u00e9", "12"});
  const std::string_view kind = take_part(input), source = take_part(input);
  const bool is_json = kind == "schema" || kind == "tools";
  const Json json = is_json ? parse_json(source, "the source") : Json();

  Format format{
      .kind = kind == "regex" ? kRegex : kGrammar, .source = std::string(source), .field = "format"};
  ReplyForm form;
  Json tools;
  if (kind == "schema") format = {.kind = kJsonSchema, .schema = &json, .field = "format"};
  if (kind == "tools") {
    format = {};
    form.syntax = std::make_shared<const ReplySyntax>(spell(syntax_of(input), tokenizer));
    tools.push_back({{"type", "function"}, {"function", {{"name", "f"}, {"parameters", json}}}});
  }
  const auto bound = binding::Binder(tokenizer).bind(
      form, format, tools.is_null() ? nullptr : &tools,
      {tools.is_null() ? ToolChoice::Mode::kAuto : ToolChoice::Mode::kRequired}, false);

  const auto reply = walk(*bound.binding, tokenizer);
  if (reply && kind == "schema") invariant(Json::accept(*reply), "a schema allows only JSON");
}

}  // namespace turing
