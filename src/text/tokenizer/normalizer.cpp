#include "text/tokenizer/normalizer.hpp"

#include <string>
#include <utility>

#include "base/error.hpp"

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
