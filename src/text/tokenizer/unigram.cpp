#include "text/tokenizer/unigram.hpp"

#include <algorithm>
#include <utility>

#include "base/text.hpp"

namespace turing::tokenizer {

Unigram::Unigram(const Vocabulary& vocabulary, std::span<const Token> reserved, Rules rules)
    : pieces_(vocabulary, reserved), rules_(std::move(rules)) {
  constexpr double kUnknownPenalty = 10;  // SentencePiece's
  rules_.scores[rules_.unknown] = std::ranges::min(rules_.scores) - kUnknownPenalty;
}

void Unigram::encode(std::string_view word, std::vector<Token>& out) const {
  // For each length of the word's start, the last piece of its best spelling.
  struct Best {
    double score = 0;
    uint32_t start = 0;
    Token token = kNoToken;
  };
  std::vector<Best> best(word.size() + 1);
  for (uint32_t start = 0; start < word.size();) {
    const size_t character = character_at(word, start).size;
    bool is_known = false;
    const auto offer = [&](size_t size, Token token) {
      const double score = best[start].score + rules_.scores[token];
      Best& end = best[start + size];
      if (end.token == kNoToken || score > end.score) end = {score, start, token};
      is_known |= size == character;
    };
    pieces_.for_each_match(Trie::kRoot, word.substr(start), offer);
    if (!is_known) offer(character, rules_.unknown);
    start += character;
  }

  const size_t first = out.size();
  for (size_t end = word.size(); end > 0; end = best[end].start) {
    const Token token = best[end].token;
    if (token != rules_.unknown || out.size() == first || out.back() != token) out.push_back(token);
  }
  std::reverse(out.begin() + first, out.end());
}

}  // namespace turing::tokenizer
