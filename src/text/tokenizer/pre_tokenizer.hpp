#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "base/function_ref.hpp"
#include "text/tokenizer/pattern.hpp"

namespace turing::tokenizer {

struct Word {
  std::string_view text;  // never empty; borrowed for the length of a call
  bool opens_text;
};

using WordSink = FunctionRef<void(Word)>;

// What becomes of a pattern's matches.
enum class SplitBehavior { kIsolated, kRemoved, kMergedWithPrevious, kMergedWithNext, kContiguous };

// Which words get a space mark in front, if they lack one. With kSentencePiece all do, and the text's first
// gets one even if it has one.
enum class PrependScheme { kAlways, kFirst, kNever, kSentencePiece };

inline constexpr std::string_view kGpt2Words =
    R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)";

// Cuts text into the words that tokens stay within. Each step works on the words of the one before.
class PreTokenizer {
 public:
  void add_split(Pattern pattern, SplitBehavior behavior = SplitBehavior::kIsolated, bool invert = false);
  // Drops white space. BERT also makes a word of each punctuation mark.
  void add_space_split(bool isolates_punctuation = false);
  // Writes spaces as `mark`, which may itself be a space.
  void add_space_mark(std::string_view mark, PrependScheme scheme);
  void add_byte_alphabet();

  void split(Word text, WordSink sink) const { run_from(0, text, sink); }

 private:
  using Step = std::function<void(Word, WordSink)>;

  void add(Step step);
  void run_from(size_t step, Word word, WordSink sink) const;

  std::vector<Step> steps_;
  bool has_byte_alphabet_ = false;
};

}  // namespace turing::tokenizer
