#include "text/tokenizer/trie.hpp"

#include <algorithm>
#include <queue>
#include <utility>

namespace turing::tokenizer {
namespace {

using Entry = std::pair<std::string_view, Token>;

std::vector<Entry> sorted_entries(const Vocabulary& vocabulary, std::span<const Token> reserved) {
  std::vector<bool> is_reserved(vocabulary.size());
  for (const Token token : reserved)
    if (token < vocabulary.size()) is_reserved[token] = true;
  std::vector<Entry> entries;
  for (Token token = 0; token < vocabulary.size(); ++token) {
    const std::string_view spelling = vocabulary.spelling(token);
    if (!is_reserved[token] && vocabulary.find(spelling) == token) entries.emplace_back(spelling, token);
  }
  std::ranges::sort(entries, {}, &Entry::first);
  return entries;
}

}  // namespace

Trie::Trie(const Vocabulary& vocabulary, std::span<const Token> reserved) : bytes_(1, '\0') {
  const std::vector<Entry> entries = sorted_entries(vocabulary, reserved);
  // A node is the entries that share their first `depth` bytes.
  std::queue<std::pair<std::span<const Entry>, size_t>> waiting;
  for (waiting.emplace(entries, 0); !waiting.empty(); waiting.pop()) {
    std::span<const Entry> rest = waiting.front().first;
    const size_t depth = waiting.front().second;
    const bool is_token = !rest.empty() && rest.front().first.size() == depth;
    tokens_.push_back(is_token ? rest.front().second : kNoToken);
    first_children_.push_back(static_cast<Node>(bytes_.size()));
    for (rest = rest.subspan(is_token); !rest.empty();) {
      const char byte = rest.front().first[depth];
      const auto end =
          std::ranges::find_if(rest, [&](const Entry& entry) { return entry.first[depth] != byte; });
      bytes_ += byte;
      waiting.emplace(std::span(rest.begin(), end), depth + 1);
      rest = {end, rest.end()};
    }
  }
  first_children_.push_back(static_cast<Node>(bytes_.size()));
}

Trie::Node Trie::follow(std::string_view bytes) const {
  Node node = kRoot;
  for (const char byte : bytes) node = child(node, byte);
  return node;
}

}  // namespace turing::tokenizer
