#include "runtime/prompter.hpp"

#include <utility>

namespace turing {
namespace {

// A model reasons when its template knows the marks, and the template may open the reasoning for it.
std::optional<ReasoningMarks> reasoning_marks(std::string_view source, std::string_view prompt) {
  ReasoningMarks marks{"<think>", "</think>"};
  if (source.find(marks.close) == std::string_view::npos) return std::nullopt;
  if (prompt.substr(0, prompt.find_last_not_of('\n') + 1).ends_with(marks.open)) marks.open.clear();
  return marks;
}

}  // namespace

Prompter::Prompter(TextAssets text, Request defaults)
    : text_(std::move(text)),
      defaults_(std::move(defaults)),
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

Request Prompter::complete(std::string_view text) const {
  Request request = defaults_;
  request.prompt = tokenizer().encode_prompt(text);
  return request;
}

Request Prompter::chat(const Conversation& conversation) const {
  const Parsed& parsed = conversation.tools != nullptr ? tool_template_ : template_;
  if (const auto* error = std::get_if<Error>(&parsed)) throw *error;
  const MarkedText prompt = std::get<ChatTemplate>(parsed).render(conversation);
  Request request = defaults_;
  request.prompt = tokenizer().encode(prompt);
  request.new_text = conversation.add_generation_prompt;
  request.reasoning = reasoning_marks(text_.chat_template, prompt.text);
  return request;
}

}  // namespace turing
