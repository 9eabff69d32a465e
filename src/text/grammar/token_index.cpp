#include "text/grammar/token_index.hpp"

#include <algorithm>
#include <utility>

#include "base/text.hpp"

namespace turing::grammar {
namespace {

constexpr int kMaxPlainLength = 32;
constexpr int kNotPlain = kMaxPlainLength + 1;

int plain_length(std::string_view bytes) {
  int length = 0;
  for (size_t offset = 0; offset < bytes.size() && length < kNotPlain; ++length) {
    const Character character = character_at(bytes, offset);
    if (character.state != Character::State::kValid || !plain_characters().contains(character.code))
      return kNotPlain;
    offset += character.size;
  }
  return length;
}

void add(Token token, TokenMask& mask) { mask[token / 64] |= uint64_t{1} << token % 64; }

}  // namespace

TokenIndex::Trie::Trie(std::vector<Entry> entries) {
  std::ranges::sort(entries, {}, &Entry::spelling);
  std::vector<size_t> path;  // the nodes of the last spelling
  std::string_view last;
  const auto shorten_path = [&](size_t depth) {
    for (; path.size() > depth; path.pop_back())
      nodes_[path.back()].end = static_cast<int32_t>(nodes_.size());
  };
  for (const auto& [spelling, token, length] : entries) {
    shorten_path(std::ranges::mismatch(spelling, last).in1 - spelling.begin());
    while (path.size() < spelling.size()) {
      nodes_.push_back({.byte = static_cast<uint8_t>(spelling[path.size()]),
                        .depth = static_cast<uint16_t>(path.size()),
                        .first_token = static_cast<int32_t>(tokens_.size())});
      path.push_back(nodes_.size() - 1);
    }
    for (const size_t node : path)
      nodes_[node].plain_length = std::max(nodes_[node].plain_length, static_cast<uint8_t>(length));
    tokens_.push_back(token);
    last = spelling;
  }
  shorten_path(0);
  nodes_.push_back({.first_token = static_cast<int32_t>(tokens_.size())});
}

void TokenIndex::Trie::add_allowed(Grammar& grammar, Language state, int known, int longest,
                                   TokenMask& mask) const {
  std::vector<Language> states(longest + 1, state);  // by depth
  for (size_t index = 0; index + 1 < nodes_.size();) {
    const Node& node = nodes_[index];
    const Language next =
        node.plain_length <= known ? Language::kNothing : grammar.after(states[node.depth], node.byte);
    if (next == Language::kNothing) {
      index = node.end;
      continue;
    }
    states[node.depth + 1] = next;
    const int32_t end = nodes_[++index].first_token;
    for (int32_t token = node.first_token; token < end; ++token) add(tokens_[token], mask);
  }
}

TokenIndex::TokenIndex(const Tokenizer& tokenizer)
    : tokenizer_(tokenizer), plain_up_to_(kMaxPlainLength + 1, TokenMask((tokenizer.size() + 63) / 64)) {
  std::vector<Entry> plain, others;
  for (Token token = 0; token < tokenizer.size(); ++token) {
    const std::string_view bytes = tokenizer.bytes(token);
    // A lone byte must not pass for the start of a control token.
    if (bytes.empty() || bytes.find(kControlLead) != bytes.npos || bytes.find(kControlEnd) != bytes.npos)
      continue;
    std::string spelled = spelling(token);
    longest_ = std::max(longest_, static_cast<int>(spelled.size()));
    const int length = plain_length(spelled);
    for (int most = length; most <= kMaxPlainLength; ++most) add(token, plain_up_to_[most]);
    (length == kNotPlain ? others : plain).push_back({std::move(spelled), token, length});
  }
  plain_ = Trie(std::move(plain));
  others_ = Trie(std::move(others));
}

std::string TokenIndex::spelling(Token token) const {
  const std::string bytes(tokenizer_.bytes(token));
  return tokenizer_.is_control(token) ? kControlLead + bytes + kControlEnd : bytes;
}

TokenMask TokenIndex::allowed(Grammar& grammar, Language state) const {
  const int known = std::min(grammar.plain_reach(state), kMaxPlainLength);
  TokenMask mask = plain_up_to_[known];
  for (const Trie* trie : {&plain_, &others_}) trie->add_allowed(grammar, state, known, longest_, mask);
  return mask;
}

}  // namespace turing::grammar
