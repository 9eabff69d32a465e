#include "text/jinja/text.hpp"

#include <algorithm>

namespace turing::jinja {

size_t TextView::first_range_after(size_t offset) const {
  const auto& ranges = source_->quoted;
  const auto ends_earlier = [&](MarkedText::Range range) { return range.end <= begin_ + offset; };
  return std::partition_point(ranges.begin(), ranges.end(), ends_earlier) - ranges.begin();
}

bool TextView::is_quoted(size_t offset) const {
  const size_t index = first_range_after(offset);
  return index < source_->quoted.size() && source_->quoted[index].begin <= begin_ + offset;
}

void Text::append(std::string_view bytes, bool quoted) {
  make_room(bytes.size());
  if (quoted && !bytes.empty()) mark(size(), size() + bytes.size());
  marked_.text += bytes;
}

void Text::append(TextView view) {
  make_room(view.size());
  if (view.size() == 0) return;
  const auto& ranges = view.source_->quoted;
  for (size_t i = view.first_range_after(0); i < ranges.size() && ranges[i].begin < view.end_; ++i) {
    mark(size() + std::max(ranges[i].begin, view.begin_) - view.begin_,
         size() + std::min(ranges[i].end, view.end_) - view.begin_);
  }
  marked_.text += view.bytes();
}

void Text::append_repeated(TextView view, size_t times) {
  if (view.size() == 0) return;
  Budget::check_text_size(times);  // first, so that the product cannot wrap
  Budget::check_text_size(times * view.size());
  while (times-- > 0) append(view);
}

void Text::append_spaces(size_t count) {
  Budget::check_text_size(count);
  make_room(count);
  marked_.text.append(count, ' ');
}

void Text::make_room(size_t bytes) {
  Budget::check_text_size(size() + bytes);
  Budget::spend_bytes(bytes);
  charge_.add(size() == 0 && bytes > 0 ? bytes + sizeof(Text) : bytes);
}

void Text::mark(size_t begin, size_t end) {
  Budget::spend(1);
  if (!marked_.quoted.empty() && marked_.quoted.back().end == begin) {
    marked_.quoted.back().end = end;
  } else {
    charge_.add(sizeof(MarkedText::Range));
    marked_.quoted.push_back({begin, end});
  }
}

}  // namespace turing::jinja
