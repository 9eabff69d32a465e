// Binds a reply for each line of JSON on standard input, and answers with a line.
//   in:  a format ("schema", "regex" or "grammar"); "template", "tools", "required", "forbidden", "prompt",
//   "controls";
//        "texts" to hold against the binding, and a number of random "walks" through it
//   out: "error"; or "accepts", by text, and "walks", each as the parser reads it
#include <iostream>
#include <nlohmann/json.hpp>
#include <random>

#include "text/binding/binder.hpp"
#include "text/grammar/word_tokenizer.hpp"
#include "text/reply/mark.hpp"
#include "text/reply/reply_parser.hpp"
#include "text/tokenizer/detokenizer.hpp"

namespace turing {
namespace {

using grammar::Binding;

constexpr int kLongestWalk = 3000;

Format format_of(const Json& job) {
  using enum Format::Kind;
  if (job.contains("schema")) return {.kind = kJsonSchema, .schema = &job["schema"], .field = "schema"};
  if (job.contains("regex")) return {.kind = kRegex, .source = job["regex"], .field = "regex"};
  if (job.contains("grammar")) return {.kind = kGrammar, .source = job["grammar"], .field = "grammar"};
  return {};
}

// A walk of single bytes would never hit on the marks that end free text.
std::vector<std::string> words_for(const ReplySyntax& syntax) {
  std::vector<std::string> words{"\"",
                                 "}",
                                 "]",
                                 "\"}",
                                 "é",
                                 "😀",
                                 "\\ud83d\\ude00",
                                 "true",
                                 "8",
                                 "\n",
                                 syntax.calls.trigger,
                                 syntax.calls.quote};
  const ThoughtSyntax thought = syntax.thought.value_or(ThoughtSyntax());
  for (const Mark& mark : {thought.open, thought.close, syntax.calls.value_end, syntax.calls.footer})
    words.insert(words.end(), mark.begin(), mark.end());
  return words;
}

bool accepts(Binding& binding, const std::vector<Token>& tokens) {
  Binding::Place place = binding.start();
  for (const Token token : tokens) {
    if (!allows(*place.allowed, token)) return false;
    place = binding.after(place.state, token);
  }
  return place.may_end;
}

Json walk(const binding::BoundReply& bound, const WordTokenizer& tokenizer, std::mt19937& random) {
  ReplyParser parser(bound.form);
  Detokenizer detokenizer(tokenizer, Detokenizer::Start::kContinuation, Detokenizer::Controls::kSpelled);
  ReplyParts parts;
  std::string raw;
  Binding::Place place = bound.binding->start();
  bool has_ended = false;
  for (int length = 0; length < kLongestWalk && !has_ended; ++length) {
    std::vector<Token> options, words;
    for (Token token = 0; token < tokenizer.size(); ++token) {
      if (!allows(*place.allowed, token)) continue;
      (token >= 256 ? words : options).push_back(token);
    }
    if (options.empty() && words.empty() && !place.may_end) return {{"dead_end", raw}};
    has_ended = place.may_end && ((options.empty() && words.empty()) || random() % 4 == 0);
    if (has_ended) break;
    if (options.empty() || (!words.empty() && static_cast<int>(random() % 300) < 90 + length))
      options = words;
    const Token token = options[random() % options.size()];
    raw += tokenizer.bytes(token);
    parts.append(parser.push(detokenizer.push(token)));
    place = bound.binding->after(place.state, token);
  }
  parts.append(parser.push(detokenizer.finish()));
  parts.append(parser.finish(!has_ended));
  Json calls = Json::array();
  for (const CallPiece& call : parts.calls)
    calls.push_back({{"name", call.name}, {"arguments", call.arguments}});
  return {{"ended", has_ended}, {"text", parts.text}, {"calls", calls}, {"raw", raw}};
}

Json answer(const Json& job) {
  const ReplySyntax syntax = syntax_of(job.value("template", ""));
  const WordTokenizer tokenizer(words_for(syntax), job.value("controls", std::vector<std::string>()));
  ReplyForm form;
  if (job.contains("template")) {
    form.syntax = std::make_shared<const ReplySyntax>(spell(syntax, tokenizer));
    form.start = start_after(syntax, job.value("prompt", ""));
  }
  ToolChoice choice;
  if (job.value("required", false)) choice.mode = ToolChoice::Mode::kRequired;
  if (job.value("forbidden", false)) choice.mode = ToolChoice::Mode::kNone;
  const binding::BoundReply bound = binding::Binder(tokenizer).bind(
      form, format_of(job), job.contains("tools") ? &job["tools"] : nullptr, choice, false);

  Json result = {{"accepts", Json::array()}, {"walks", Json::array()}};
  for (const std::string text : job.value("texts", Json::array()))
    result["accepts"].push_back(accepts(*bound.binding, tokenizer.encode_prompt(text)));
  std::mt19937 random(1);
  for (int count = job.value("walks", 0); count > 0; --count)
    result["walks"].push_back(walk(bound, tokenizer, random));
  return result;
}

}  // namespace
}  // namespace turing

int main() {
  using turing::Json;
  for (std::string line; std::getline(std::cin, line);) {
    Json result;
    try {
      result = turing::answer(turing::parse_json(line, "a job"));
    } catch (const turing::Error& error) {
      result = {{"error", error.what()}};
    }
    std::cout << result.dump(-1, ' ', false, Json::error_handler_t::replace) << '\n' << std::flush;
  }
}
