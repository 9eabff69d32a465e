#include "runtime/prompter.hpp"

#include <algorithm>
#include <span>
#include <utility>

namespace turing {
namespace {

constexpr std::string_view kReasoningOpen = "<think>";
constexpr std::string_view kReasoningClose = "</think>";

// The template may open the reasoning for the model.
ReasoningMarks reasoning_marks(std::string_view prompt) {
  const bool is_open = prompt.substr(0, prompt.find_last_not_of('\n') + 1).ends_with(kReasoningOpen);
  return {std::string(is_open ? "" : kReasoningOpen), std::string(kReasoningClose)};
}

std::vector<Token> encode_quoted(const Tokenizer& tokenizer, std::string_view text) {
  if (text.empty()) return {};
  return tokenizer.encode({std::string(text), {{0, text.size()}}});
}

// Without SentencePiece's opening space, which a character that merges with nothing takes instead.
std::vector<Token> encode_continuation(const Tokenizer& tokenizer, std::string_view text) {
  const std::string lead = tokenizer.adds_leading_space() ? "☺" : "";
  std::vector<Token> tokens = encode_quoted(tokenizer, lead + std::string(text));
  tokens.erase(tokens.begin(), std::ranges::mismatch(tokens, encode_quoted(tokenizer, lead)).in1);
  return tokens;
}

void append(std::vector<Token>& prompt, std::initializer_list<std::span<const Token>> pieces) {
  for (const std::span<const Token> piece : pieces) prompt.insert(prompt.end(), piece.begin(), piece.end());
}

void shorten(std::vector<Token>& tokens, int64_t most) {
  tokens.resize(std::clamp<int64_t>(most, 0, std::ssize(tokens)));
}

}  // namespace

Prompter::Prompter(TextAssets text, Request defaults, int context)
    : text_(std::move(text)),
      defaults_(std::move(defaults)),
      context_(context),
      template_(parse(text_.chat_template)),
      tool_template_(text_.tool_chat_template.empty() ? template_ : parse(text_.tool_chat_template)) {}

Prompter::Parsed Prompter::parse(const std::string& source) const {
  if (source.empty()) return Error("the model has no chat template");
  try {
    return ChatTemplate(source, text_.special_tokens);
  } catch (const Error& error) {
    return error;
  }
}

bool Prompter::reasons() const { return text_.chat_template.find(kReasoningClose) != std::string::npos; }

Request Prompter::complete(std::string_view text) const {
  Request request = defaults_;
  request.prompt = tokenizer().encode_prompt(text);
  return request;
}

void Prompter::bind(Request& /*request*/, const Format& format) const {
  if (format.kind != Format::Kind::kText) throw UnmetDemand(format.field, "formats are not supported");
}

Request Prompter::chat(const Conversation& conversation, const Demands& /*demands*/) const {
  const Parsed& parsed = conversation.tools != nullptr ? tool_template_ : template_;
  if (const auto* error = std::get_if<Error>(&parsed)) throw *error;
  const MarkedText prompt = std::get<ChatTemplate>(parsed).render(conversation);
  Request request = defaults_;
  request.prompt = tokenizer().encode(prompt);
  const std::vector<Token>& opening = text_.framing.before;
  if (text_.frames_chats && std::ranges::mismatch(opening, request.prompt).in1 != opening.end())
    request.prompt.insert(request.prompt.begin(), opening.begin(), opening.end());
  request.new_text = conversation.opens_reply();
  if (reasons()) request.reasoning = reasoning_marks(prompt.text);
  return request;
}

Request Prompter::infill(std::string_view prefix, std::string_view suffix) const {
  if (!text_.infill) fail("the model cannot take a suffix: it has no fill-in-the-middle tokens");
  const InfillTokens& marks = *text_.infill;
  std::vector<Token> before{marks.prefix}, after{marks.suffix};
  append(before, {encode_quoted(tokenizer(), prefix)});
  append(after, {encode_continuation(tokenizer(), suffix)});
  if (marks.middle) after.push_back(*marks.middle);

  Request request = defaults_;
  append(request.prompt,
         {text_.framing.before, marks.middle ? before : after, marks.middle ? after : before});
  append(request.end_tokens, {marks.ends});
  return request;
}

Request Prompter::embed(std::string_view text, bool truncate) const {
  std::vector<Token> tokens = encode_quoted(tokenizer(), text);
  if (truncate) shorten(tokens, context_ - text_.framing.size());
  Request request;
  append(request.prompt, {text_.framing.before, tokens, text_.framing.after});
  return request;
}

Request Prompter::rank(std::string_view query, std::string_view document, bool truncate) const {
  if (!text_.pair_framing) fail("the model cannot rank: its tokenizer does not join two texts");
  const auto& [first, second, has_segments] = *text_.pair_framing;
  std::vector<Token> asked = encode_quoted(tokenizer(), query), found = encode_quoted(tokenizer(), document);
  if (truncate) {
    const int room = context_ - first.size() - second.size();
    auto [shorter, longer] = asked.size() <= found.size() ? std::tie(asked, found) : std::tie(found, asked);
    shorten(shorter, room / 2);
    shorten(longer, room - std::ssize(shorter));
  }
  Request request;
  append(request.prompt, {first.before, asked, first.after});
  if (has_segments) request.second_text = static_cast<int>(request.prompt.size());
  append(request.prompt, {second.before, found, second.after});
  return request;
}

}  // namespace turing
