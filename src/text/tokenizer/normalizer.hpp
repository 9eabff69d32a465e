#pragma once

#include <functional>
#include <string_view>
#include <vector>

#include "base/function_ref.hpp"
#include "text/marked_text.hpp"
#include "text/tokenizer/character_map.hpp"
#include "text/tokenizer/pattern.hpp"
#include "text/tokenizer/unicode_form.hpp"

namespace turing::tokenizer {

// Rewrites text before it is cut into words. Quoted ranges move with their bytes and cover whatever
// replaces them, so a message cannot spell a control token in characters that normalise to it.
class Normalizer {
 public:
  void add_unicode_form(UnicodeForm form);
  void add_prepend(std::string_view prefix);
  void add_replace(Pattern pattern, std::string_view replacement);
  void add_strip(bool left, bool right);
  void add_character_map(CharacterMap map);
  // It comes before the other steps.
  void add_lowercase_first();
  void add_lowercase();

  struct Bert {
    bool cleans;  // drops invisible characters, and makes all white space plain
    bool spaces_ideographs;
    bool strips_accents;
    bool lowercases;
  };
  void add_bert(Bert steps);

  MarkedText normalize(MarkedText text) const;

 private:
  using Step = std::function<void(std::string_view text, EditSink edit)>;

  void add(Step step);

  std::vector<Step> steps_;
};

}  // namespace turing::tokenizer
