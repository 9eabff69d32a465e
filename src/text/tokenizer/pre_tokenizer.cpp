#include "text/tokenizer/pre_tokenizer.hpp"

#include <utility>

#include "base/error.hpp"
#include "text/tokenizer/characters.hpp"
#include "text/tokenizer/spelling.hpp"
#include "text/tokenizer/utf8.hpp"

namespace turing::tokenizer {
namespace {

// Whether two neighbouring stretches, each a match or the text between matches, share a word.
bool joins(SplitBehavior behavior, bool left_matches, bool right_matches) {
  switch (behavior) {
    case SplitBehavior::kMergedWithPrevious: return !left_matches && right_matches;
    case SplitBehavior::kMergedWithNext: return left_matches && !right_matches;
    case SplitBehavior::kContiguous: return left_matches == right_matches;
    default: return false;
  }
}

void split_at(const Pattern& pattern, SplitBehavior behavior, bool invert, Word word, WordSink sink) {
  size_t begin = 0;  // the word in the making
  size_t end = 0;
  bool last_matched = false;

  const auto flush = [&] {
    if (begin < end && !(behavior == SplitBehavior::kRemoved && last_matched))
      sink({word.text.substr(begin, end - begin), word.opens_text && begin == 0});
    begin = end;
  };
  const auto extend_to = [&](size_t new_end, bool matches) {
    if (!joins(behavior, last_matched, matches)) flush();
    end = new_end;
    last_matched = matches;
  };

  pattern.find_all(word.text, [&](size_t match_begin, size_t match_end) {
    if (end < match_begin) extend_to(match_begin, invert);
    extend_to(match_end, !invert);
  });
  if (end < word.text.size()) extend_to(word.text.size(), invert);
  flush();
}

}  // namespace

void PreTokenizer::add_split(Pattern pattern, SplitBehavior behavior, bool invert) {
  add([=, pattern = std::move(pattern)](Word word, WordSink sink) {
    split_at(pattern, behavior, invert, word, sink);
  });
}

void PreTokenizer::add_space_split(bool isolates_punctuation) {
  add([=](Word word, WordSink sink) {
    size_t begin = 0;
    const auto end_word = [&](size_t end) {
      if (begin < end) sink({word.text.substr(begin, end - begin), word.opens_text && begin == 0});
      begin = end;
    };
    for (size_t offset = 0; offset < word.text.size();) {
      const Character character = character_at(word.text, offset);
      const size_t next = offset + character.size;
      if (is_space(character.code)) {
        end_word(offset);
        begin = next;
      } else if (isolates_punctuation && is_punctuation(character.code)) {
        end_word(offset);
        end_word(next);
      }
      offset = next;
    }
    end_word(word.text.size());
  });
}

void PreTokenizer::add_space_mark(std::string_view mark, PrependScheme scheme) {
  add([scheme, mark = std::string(mark)](Word word, WordSink sink) {
    std::string marked = replace_all(word.text, " ", mark);
    const bool prepends =
        scheme != PrependScheme::kNever && (scheme != PrependScheme::kFirst || word.opens_text);
    const bool insists = scheme == PrependScheme::kSentencePiece && word.opens_text;
    if (insists || (prepends && !marked.starts_with(mark))) marked.insert(0, mark);
    sink({marked, word.opens_text});
  });
}

void PreTokenizer::add_byte_alphabet() {
  if (std::exchange(has_byte_alphabet_, true)) fail("a second ByteLevel pre-tokenizer is not supported");
  add([](Word word, WordSink sink) { sink({to_byte_alphabet(word.text), word.opens_text}); });
}

void PreTokenizer::add(Step step) {
  constexpr size_t kMaxSteps = 32;
  if (steps_.size() == kMaxSteps) fail("the pre-tokenizer has more than {} steps", kMaxSteps);
  steps_.push_back(std::move(step));
}

void PreTokenizer::run_from(size_t step, Word word, WordSink sink) const {
  if (step == steps_.size()) return sink(word);
  steps_[step](word, [&](Word part) { run_from(step + 1, part, sink); });
}

}  // namespace turing::tokenizer
