#include "text/tokenizer/normalizer.hpp"

#include <utf8proc.h>

#include <algorithm>
#include <string>
#include <utility>

#include "base/error.hpp"
#include "text/tokenizer/characters.hpp"
#include "text/tokenizer/utf8.hpp"

namespace turing::tokenizer {
namespace {

// Builds the edited text from left to right, marking each stretch whose source was quoted.
class Rewriter {
 public:
  Rewriter(const MarkedText& source, size_t max_bytes) : source_(source), max_bytes_(max_bytes) {}

  void replace(size_t begin, size_t end, std::string_view replacement) {
    copy_until(begin);
    append(replacement, begin < end && next_quoted().begin < end);
    done_ = end;
  }

  MarkedText finish() {
    copy_until(source_.text.size());
    return std::move(result_);
  }

 private:
  // The first quoted range that ends after `done_`.
  MarkedText::Range next_quoted() {
    while (range_ < source_.quoted.size() && source_.quoted[range_].end <= done_) ++range_;
    if (range_ < source_.quoted.size()) return source_.quoted[range_];
    return {source_.text.size(), source_.text.size()};
  }

  void copy_until(size_t end) {
    while (done_ < end) {
      const MarkedText::Range range = next_quoted();
      const bool quoted = range.begin <= done_;
      const size_t stop = std::min(end, quoted ? range.end : range.begin);
      append(std::string_view(source_.text).substr(done_, stop - done_), quoted);
      done_ = stop;
    }
  }

  void append(std::string_view text, bool quoted) {
    const size_t begin = result_.text.size();
    if (begin + text.size() > max_bytes_) fail("the normalizer makes the text exceed {} bytes", max_bytes_);
    result_.text += text;
    if (!quoted || text.empty()) return;
    if (result_.quoted.empty() || result_.quoted.back().end != begin)
      result_.quoted.push_back({begin, begin});
    result_.quoted.back().end = result_.text.size();
  }

  const MarkedText& source_;
  size_t max_bytes_;
  MarkedText result_;
  size_t done_ = 0;
  size_t range_ = 0;
};

// A step that lets `rewrite(code, out)` spell a character anew, in which case it returns true.
template <class Rewrite>
auto each_character(Rewrite rewrite) {
  return [rewrite](std::string_view text, EditSink edit) {
    std::string replacement;
    for (size_t offset = 0; offset < text.size();) {
      const Character character = character_at(text, offset);
      if (rewrite(character.code, replacement)) {
        edit(offset, offset + character.size, replacement);
        replacement.clear();
      }
      offset += character.size;
    }
  };
}

}  // namespace

void Normalizer::add_unicode_form(UnicodeForm form) {
  add([form](std::string_view text, EditSink edit) { find_unicode_edits(text, form, edit); });
}

void Normalizer::add_prepend(std::string_view prefix) {
  add([prefix = std::string(prefix)](std::string_view text, EditSink edit) {
    if (!text.empty()) edit(0, 0, prefix);
  });
}

void Normalizer::add_replace(Pattern pattern, std::string_view replacement) {
  add([pattern = std::move(pattern), with = std::string(replacement)](std::string_view text, EditSink edit) {
    pattern.find_all(text, [&](size_t begin, size_t end) { edit(begin, end, with); });
  });
}

void Normalizer::add_strip(bool left, bool right) {
  add([=](std::string_view text, EditSink edit) {
    const size_t begin = left ? skip_spaces_right(text, 0) : 0;
    edit(0, begin, "");
    if (right) edit(skip_spaces_left(text, text.size(), begin), text.size(), "");
  });
}

void Normalizer::add_character_map(CharacterMap map) {
  add([map = std::move(map)](std::string_view text, EditSink edit) { map.find_edits(text, edit); });
}

void Normalizer::add_lowercase_first() {
  add_lowercase();
  std::rotate(steps_.begin(), steps_.end() - 1, steps_.end());
}

void Normalizer::add_lowercase() {
  add(each_character([](char32_t code, std::string& out) {
    if (code < 0x80 && (code < 'A' || code > 'Z')) return false;
    const char32_t lower = utf8proc_tolower(code);
    if (lower == code) return false;
    append_utf8(lower, out);
    if (code == U'İ') out += "\u0307";  // the one that becomes two
    return true;
  }));
}

void Normalizer::add_bert(Bert steps) {
  add(each_character([steps](char32_t code, std::string& out) {
    if (code >= ' ' && code < 0x7F) return false;
    if (steps.cleans && is_invisible(code)) return true;
    if (steps.spaces_ideographs && is_ideograph(code)) {
      append_utf8(code, out += ' ');
    } else if (!steps.cleans || !is_space(code)) {
      return false;
    }
    out += ' ';
    return true;
  }));
  if (steps.strips_accents) {
    add_unicode_form(UnicodeForm::kNfd);
    add(each_character([](char32_t code, std::string& /*out*/) { return is_accent(code); }));
  }
  if (steps.lowercases) add_lowercase();
}

void Normalizer::add(Step step) {
  constexpr size_t kMaxSteps = 32;
  if (steps_.size() == kMaxSteps) fail("the normalizer has more than {} steps", kMaxSteps);
  steps_.push_back(std::move(step));
}

MarkedText Normalizer::normalize(MarkedText text) const {
  // NFKC's worst character grows 11 times; replacements that feed each other would grow without bound.
  const size_t max_bytes = 16 * text.text.size() + 256;
  for (const Step& step : steps_) {
    Rewriter rewriter(text, max_bytes);
    step(text.text,
         [&](size_t begin, size_t end, std::string_view with) { rewriter.replace(begin, end, with); });
    text = rewriter.finish();
  }
  return text;
}

}  // namespace turing::tokenizer
