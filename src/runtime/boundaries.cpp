#include "runtime/boundaries.hpp"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/error.hpp"
#include "text/chat/chat_template.hpp"
#include "text/tokenizer/tokenizer.hpp"

namespace turing {
namespace {

using Tokens = std::vector<Token>;

// They differ in their first tokens and in their last.
constexpr const char* kOneText = "Why";
constexpr const char* kOtherText = "How come";

Json message(const char* role, const char* text) { return {{"role", role}, {"content", text}}; }

Json sample_call() {
  return Json::parse(R"({"role": "assistant", "content": "", "tool_calls": [{"id": "call00001",
    "type": "function", "function": {"name": "sample_tool", "arguments": {"key": "value"}}}]})");
}

Json sample_result(const char* text) {
  return {{"role", "tool"}, {"tool_call_id", "call00001"}, {"name", "sample_tool"}, {"content", text}};
}

Tokens common_start(const Tokens& one, const Tokens& other) {
  return {one.begin(), std::ranges::mismatch(one, other).in1};
}

Tokens common_end(const Tokens& one, const Tokens& other) {
  return {std::mismatch(one.rbegin(), one.rend(), other.rbegin(), other.rend()).first.base(), one.end()};
}

bool opens_with(std::span<const Token> tokens, const Tokens& opening) {
  return !opening.empty() && std::ranges::mismatch(opening, tokens).in1 == opening.end();
}

std::vector<int> places_of(const Tokens& opening, std::span<const Token> tokens) {
  std::vector<int> places;
  for (int place = 0; place < std::ssize(tokens); ++place) {
    if (opens_with(tokens.subspan(place), opening)) places.push_back(place);
  }
  return places;
}

}  // namespace

BoundaryFinder::BoundaryFinder(const ChatTemplate& layout, const Tokenizer& tokenizer) {
  const auto encode = [&](const std::vector<Json>& messages) {
    // A template for tools may insist on a list. One that refuses a sample even so only has fewer boundaries.
    for (const Json& tools : {Json(), Json::array()}) {
      try {
        return tokenizer.encode(layout.render({Json(messages), &tools}));
      } catch (const Error&) {
        continue;
      }
    }
    return Tokens();
  };
  const Json one = message("user", kOneText), other = message("user", kOtherText);
  const Json answer =
      message("assistant", "Because");  // with no full stop, which ends default system prompts
  const Tokens first = encode({one}), other_first = encode({other}), second = encode({one, answer, one});

  question_ =
      common_end(common_start(first, other_first), common_start(second, encode({one, answer, other})));

  const Tokens after_text = common_end(first, other_first);
  const size_t dropped = first.size() - common_start(first, second).size();
  if (dropped < after_text.size())
    reply_ = {after_text.begin(), after_text.end() - static_cast<int>(dropped)};

  const Tokens before_result = common_start(encode({one, sample_call(), sample_result(kOneText)}),
                                            encode({one, sample_call(), sample_result(kOtherText)}));
  const std::vector<int> questions = places_of(question_, before_result);
  if (questions.size() > 1 && before_result.size() > questions.back() + question_.size())
    result_ = {before_result.begin() + questions.back(), before_result.end()};
}

std::vector<int> BoundaryFinder::find(std::span<const Token> prompt) const {
  std::vector<int> questions = places_of(question_, prompt), boundaries;
  std::erase_if(questions, [&](int place) { return opens_with(prompt.subspan(place), result_); });
  const std::vector<int> replies = places_of(reply_, prompt);
  if (!questions.empty()) {
    boundaries = {questions.front(), questions.back()};
    // The next question makes a template drop the thoughts of all the calls since this one.
    if (const auto end = std::ranges::upper_bound(replies, questions.back()); end != replies.end())
      boundaries.push_back(*end);
  }
  if (!replies.empty()) boundaries.push_back(replies.back());
  std::ranges::sort(boundaries);
  boundaries.erase(std::unique(boundaries.begin(), boundaries.end()), boundaries.end());
  return boundaries;
}

}  // namespace turing
