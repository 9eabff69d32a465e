#include "text/tokenizer/bpe.hpp"

#include <algorithm>
#include <bit>
#include <functional>
#include <queue>
#include <string>
#include <utility>

#include "base/error.hpp"
#include "text/tokenizer/utf8.hpp"

namespace turing::tokenizer {
namespace {

// Up to here, searching all pairs after each merge is quicker than keeping a queue.
constexpr size_t kMaxScannedTokens = 48;

}  // namespace

Merge merge_of(const Vocabulary& vocabulary, std::string_view left, std::string_view right, int32_t rank) {
  const auto token = [&](std::string_view spelling) {
    const Token found = vocabulary.find(spelling);
    if (found == kNoToken) fail("merge {} needs {}, which is not in the vocabulary", rank, excerpt(spelling));
    return found;
  };
  return {token(left), token(right), token(std::string(left).append(right)), rank};
}

Merge merge_of(const Vocabulary& vocabulary, std::string_view line, int32_t rank) {
  const size_t space = line.find(' ', 1);
  if (space == line.npos) fail("merge {} is not a pair: {}", rank, excerpt(line));
  return merge_of(vocabulary, line.substr(0, space), line.substr(space + 1), rank);
}

Bpe::Bpe(Vocabulary vocabulary, std::span<const Token> reserved, const Rules& rules)
    : vocabulary_(std::move(vocabulary)),
      options_(rules.options),
      reserved_(vocabulary_.size()),
      slots_(std::bit_ceil(rules.merges.size() * 3 / 2 + 1)) {
  for (const Token token : reserved)
    if (token < vocabulary_.size()) reserved_[token] = true;
  for (const Merge& merge : rules.merges) {
    if (reserved_[merge.result]) continue;
    slots_[slot_of(merge.left, merge.right)] = merge;
    seams_[seam(merge.left, merge.right)] = true;
  }
  for (char32_t code = 0; code < low_characters_.size(); ++code) {
    std::string spelling;
    append_utf8(code, spelling);
    low_characters_[code] = find_ordinary(spelling);
  }
  for (int byte = 0; byte < 256; ++byte)
    fallback_bytes_[byte] = options_.byte_fallback ? vocabulary_.find(fallback_spelling(byte)) : kNoToken;
}

Token Bpe::find_ordinary(std::string_view spelling) const {
  const Token token = vocabulary_.find(spelling);
  return token == kNoToken || reserved_[token] ? kNoToken : token;
}

size_t Bpe::slot_of(Token left, Token right) const {
  const size_t mask = slots_.size() - 1;
  const uint64_t key = static_cast<uint64_t>(left) * kMaxTokens + right;
  size_t slot = (key * 0x9E3779B97F4A7C15 >> 36) & mask;
  while (slots_[slot].left != kNoToken && (slots_[slot].left != left || slots_[slot].right != right))
    slot = (slot + 1) & mask;
  return slot;
}

size_t Bpe::seam(Token left, Token right) const {
  return static_cast<uint8_t>(vocabulary_.spelling(left).back()) << 8 |
         static_cast<uint8_t>(vocabulary_.spelling(right).front());
}

void Bpe::encode(std::string_view word, std::vector<Token>& out) const {
  if (const Token whole = options_.ignore_merges ? find_ordinary(word) : kNoToken; whole != kNoToken)
    return out.push_back(whole);

  size_t merged_end = out.size();
  append_characters(word, out);

  // No merge can ever cross a seam that none has, so the runs between such places are independent. This
  // cuts SentencePiece's input, which is one word as long as the text, into short ones.
  for (size_t begin = merged_end, end = begin + 1; begin < out.size(); begin = end++) {
    while (end < out.size() && seams_[seam(out[end - 1], out[end])]) ++end;
    const std::span<Token> run(&out[begin], end - begin);
    const size_t count = run.size() <= kMaxScannedTokens ? merge_by_scanning(run) : merge_by_queue(run);
    for (const Token token : run.first(count)) out[merged_end++] = token;
  }
  out.resize(merged_end);
}

void Bpe::append_characters(std::string_view word, std::vector<Token>& out) const {
  bool after_unknown = false;
  for (size_t offset = 0; offset < word.size();) {
    const Character character = character_at(word, offset);
    const std::string_view spelling = word.substr(offset, character.size);
    offset += character.size;

    const Token token =
        character.code < low_characters_.size() ? low_characters_[character.code] : find_ordinary(spelling);
    if (token != kNoToken) out.push_back(token);
    const bool unknown = token == kNoToken && !append_fallback_bytes(spelling, out);
    if (unknown && options_.unknown != kNoToken && !(after_unknown && options_.fuse_unknown))
      out.push_back(options_.unknown);
    after_unknown = unknown;
  }
}

bool Bpe::append_fallback_bytes(std::string_view character, std::vector<Token>& out) const {
  for (const uint8_t byte : character)
    if (fallback_bytes_[byte] == kNoToken) return false;
  for (const uint8_t byte : character) out.push_back(fallback_bytes_[byte]);
  return true;
}

size_t Bpe::merge_by_scanning(std::span<Token> tokens) const {
  std::array<const Merge*, kMaxScannedTokens> merges;  // merges[i] joins tokens i and i + 1
  size_t pairs = tokens.size() - 1;
  for (size_t i = 0; i < pairs; ++i) merges[i] = &merge_for(tokens[i], tokens[i + 1]);

  while (pairs > 0) {
    const auto first = std::min_element(merges.begin(), merges.begin() + pairs,
                                        [](const Merge* a, const Merge* b) { return a->rank < b->rank; });
    if ((*first)->rank == Merge::kNever) break;
    const size_t at = first - merges.begin();
    tokens[at] = (*first)->result;
    --pairs;
    for (size_t i = at; i < pairs; ++i) {
      tokens[i + 1] = tokens[i + 2];
      merges[i] = merges[i + 1];
    }
    if (at > 0) merges[at - 1] = &merge_for(tokens[at - 1], tokens[at]);
    if (at < pairs) merges[at] = &merge_for(tokens[at], tokens[at + 1]);
  }
  return pairs + 1;
}

size_t Bpe::merge_by_queue(std::span<Token> tokens) const {
  struct Link {
    int previous;
    int next;
  };
  const int end = static_cast<int>(tokens.size());
  std::vector<Link> links(end + 1);
  for (int i = 0; i <= end; ++i) links[i] = {i - 1, i + 1};

  // Entries hold the rank above the left position. Those that a merge makes stale stay in the queue.
  std::priority_queue<int64_t, std::vector<int64_t>, std::greater<>> queue;
  const auto merge_at = [&](int left) -> Merge {
    if (left < 0 || tokens[left] == kNoToken || links[left].next == end) return {};
    return merge_for(tokens[left], tokens[links[left].next]);
  };
  const auto offer = [&](int left) {
    if (const int64_t rank = merge_at(left).rank; rank != Merge::kNever) queue.push(rank << 32 | left);
  };

  for (int i = 0; i < end; ++i) offer(i);
  while (!queue.empty()) {
    const int64_t entry = queue.top();
    queue.pop();
    const int left = static_cast<int32_t>(entry);
    const Merge merge = merge_at(left);
    if (merge.rank != entry >> 32) continue;

    const int right = links[left].next;
    tokens[left] = merge.result;
    tokens[right] = kNoToken;
    links[left].next = links[right].next;
    links[links[right].next].previous = left;
    offer(links[left].previous);
    offer(left);
  }
  return std::remove(tokens.begin(), tokens.end(), kNoToken) - tokens.begin();
}

}  // namespace turing::tokenizer
