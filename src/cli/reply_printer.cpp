#include "cli/reply_printer.hpp"

#include <nlohmann/json.hpp>

#include "base/json.hpp"
#include "cli/terminal.hpp"

namespace turing::cli {
namespace {

std::string json_line(const Sampled& sampled, const Tokenizer& tokenizer) {
  Json line{{"token", sampled.token}};
  if (!sampled.parts.thought.empty()) line["thought"] = sampled.parts.thought;
  line["text"] = sampled.parts.text;
  if (sampled.score) {
    line["logprob"] = sampled.score->logprob;
    Json& likeliest = line["likeliest"] = Json::array();
    for (const auto& [other, logprob] : sampled.score->likeliest) {
      likeliest.push_back({{"token", other}, {"text", tokenizer.bytes(other)}, {"logprob", logprob}});
    }
  }
  return line.dump(-1, ' ', false, Json::error_handler_t::replace) + '\n';
}

}  // namespace

void ReplyPrinter::add(const Sampled& sampled) {
  const ReplyParts& parts = sampled.parts;
  const bool starts_answer = reply_.text.empty() && !parts.text.empty();
  reply_.append(parts);
  if (has_scores_) return print(json_line(sampled, tokenizer_));
  if (!parts.thought.empty()) print_aside(parts.thought);
  if (starts_answer) end_thought();
  print(parts.text);
}

void ReplyPrinter::finish() {
  if (has_scores_) return;
  if (reply_.text.empty()) end_thought();
  if (!reply_.text.ends_with('\n')) print("\n");
}

void ReplyPrinter::end_thought() {
  if (!reply_.thought.empty()) print_aside("\n\n");
}

}  // namespace turing::cli
