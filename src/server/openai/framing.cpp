#include "server/openai/framing.hpp"

#include <algorithm>

namespace turing::server::openai {

bool is_framed(const std::vector<Token>& prompt, const Prompter& prompter) {
  const std::vector<Token> frame = prompter.embed("", false).prompt;
  const auto closing = std::ranges::mismatch(frame, prompt).in1;
  return prompt.size() >= frame.size() &&
         std::equal(closing, frame.end(), prompt.end() - (frame.end() - closing));
}

void cut_text(std::vector<Token>& prompt, int context, const Prompter& prompter) {
  const std::vector<Token> frame = prompter.embed("", false).prompt;
  if (std::ssize(prompt) <= context || context <= std::ssize(frame)) return;
  const auto closing = frame.end() - std::ranges::mismatch(frame, prompt).in1;
  prompt.erase(prompt.begin() + context - closing, prompt.end() - closing);
}

}  // namespace turing::server::openai
