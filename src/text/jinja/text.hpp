#pragma once

#include <string_view>

#include "text/jinja/budget.hpp"
#include "text/marked_text.hpp"

namespace turing::jinja {

// A stretch of a MarkedText, borrowed, with its marks. Offsets are in bytes.
class TextView {
 public:
  TextView(const MarkedText& source, size_t begin, size_t end) : source_(&source), begin_(begin), end_(end) {}

  std::string_view bytes() const { return {source_->text.data() + begin_, size()}; }
  size_t size() const { return end_ - begin_; }
  TextView slice(size_t begin, size_t end) const { return {*source_, begin_ + begin, begin_ + end}; }
  TextView from(size_t begin) const { return slice(begin, size()); }
  bool is_quoted(size_t offset) const;

 private:
  friend class Text;
  size_t first_range_after(size_t offset) const;

  const MarkedText* source_;
  size_t begin_;
  size_t end_;
};

// UTF-8 text that only grows, and knows which of its bytes are quoted from the caller. Every string is
// built through it, so none loses its marks or escapes the budget.
class Text {
 public:
  Text() = default;
  explicit Text(std::string_view bytes, bool quoted = false) { append(bytes, quoted); }
  explicit Text(TextView view) { append(view); }

  void append(std::string_view bytes, bool quoted = false);
  void append(TextView view);  // of another text
  void append_repeated(TextView view, size_t times);
  void append_spaces(size_t count);

  size_t size() const { return marked_.text.size(); }
  TextView view() const { return {marked_, 0, size()}; }
  MarkedText release() && { return std::move(marked_); }

 private:
  void make_room(size_t bytes);
  void mark(size_t begin, size_t end);

  MarkedText marked_;
  Charge charge_;
};

}  // namespace turing::jinja
