#include "runtime/prompter.hpp"

#include <utility>

#include "base/error.hpp"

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
    : text_(std::move(text)), defaults_(std::move(defaults)) {
  try {
    if (can_chat()) template_.emplace(text_.chat_template, text_.special_tokens);
  } catch (const Error& error) {
    why_no_template_ = error.what();  // such a model can still complete raw text
  }
}

Request Prompter::complete(std::string_view text) const {
  Request request = defaults_;
  request.prompt = tokenizer().encode_prompt(text);
  return request;
}

Request Prompter::chat(const Conversation& conversation) const {
  if (!template_) throw Error(why_no_template_);
  const MarkedText prompt = template_->render(conversation);
  Request request = defaults_;
  request.prompt = tokenizer().encode(prompt);
  request.new_text = conversation.add_generation_prompt;
  request.reasoning = reasoning_marks(text_.chat_template, prompt.text);
  return request;
}

}  // namespace turing
