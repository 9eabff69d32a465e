// tokenizer_probe MODEL: loads a folder's or a GGUF file's tokenizer, reads a JSON list of texts from
// standard input, and prints what becomes of each.

#include <chrono>
#include <iostream>
#include <nlohmann/json.hpp>

#include "formats/gguf.hpp"
#include "text/tokenizer/detokenizer.hpp"

namespace turing {
namespace {

using Clock = std::chrono::steady_clock;

double seconds_since(Clock::time_point start) {
  return std::chrono::duration<double>(Clock::now() - start).count();
}

nlohmann::json examine(const Tokenizer& tokenizer, const std::string& text) {
  const auto start = Clock::now();
  const std::vector<Token> ids = tokenizer.encode({text});
  const double seconds = seconds_since(start);

  MarkedText message{text};
  if (!text.empty()) message.quoted = {{0, text.size()}};
  Detokenizer detokenizer(tokenizer, Detokenizer::Start::kNewText);
  std::string decoded;
  for (const Token token : ids) decoded += detokenizer.push(token);
  return {{"ids", ids},
          {"seconds", seconds},
          {"prompt", tokenizer.encode_prompt(text)},
          {"quoted", tokenizer.encode(message)},
          {"decoded", decoded + detokenizer.finish()}};
}

void probe(const std::filesystem::path& model) {
  const auto start = Clock::now();
  const TextAssets assets =
      is_directory(model) ? load_text_assets(model) : load_text_assets(read_gguf(model).metadata);
  nlohmann::json report = {{"load_seconds", seconds_since(start)},
                           {"size", assets.tokenizer->size()},
                           {"chat_template", assets.chat_template},
                           {"special_tokens", assets.special_tokens},
                           {"end_tokens", assets.end_tokens}};
  for (const auto& text : nlohmann::json::parse(std::cin))
    report["texts"].push_back(examine(*assets.tokenizer, text));
  std::cout << report;
}

}  // namespace
}  // namespace turing

int main(int argc, char** argv) {
  try {
    if (argc != 2) turing::fail("usage: tokenizer_probe MODEL");
    std::ios::sync_with_stdio(false);
    turing::probe(argv[1]);
  } catch (const turing::Error& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}
