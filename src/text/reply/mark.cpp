#include "text/reply/mark.hpp"

namespace turing {
namespace {

bool is_space(char byte) { return kWhiteSpace.find(byte) != std::string_view::npos; }

bool is_id(char byte) {
  return (byte >= '0' && byte <= '9') || (byte >= 'a' && byte <= 'z') || (byte >= 'A' && byte <= 'Z');
}

// Tries every reading of a way. All that can vary in one is short.
class Matcher {
 public:
  Matcher(std::string_view text, std::span<const std::string> names) : text_(text), names_(names) {}

  struct Reading {
    size_t offset = 0;
    std::optional<size_t> end;  // where `^` was
    std::string_view name;
    size_t name_end = 0;
  };

  // Whether some reading got to the end of `way`.
  bool follow(std::string_view way, Reading reading) {
    while (!way.empty()) {
      const char symbol = way.front();
      way.remove_prefix(1);
      if (symbol == '~') return follow_run(way, reading, is_space, 0, kMaxGap);
      if (symbol == '#') return follow_run(way, reading, is_id, 1, kMaxIdLength);
      if (symbol == '@') return names_.empty() ? follow_any_name(way, reading) : follow_names(way, reading);
      if (symbol == '^') {
        reading.end = reading.offset;
      } else if (runs_out(reading) || text_[reading.offset++] != symbol) {
        return false;
      }
    }
    const size_t size = reading.end.value_or(reading.offset);
    if (!match_.size || size > *match_.size) match_ = {size, match_.is_open, reading.name};
    return true;
  }

  const Match& result() const { return match_; }

 private:
  bool runs_out(const Reading& reading) {
    if (reading.offset < text_.size()) return false;
    match_.is_open = true;
    if (!match_.size && !reading.name.empty() && reading.offset > reading.name_end)
      match_.name = reading.name;
    return true;
  }

  bool follow_run(std::string_view way, Reading reading, bool (*belongs)(char), int least, int most) {
    bool found = false;
    for (int count = 0;; ++count, ++reading.offset) {
      if (count >= least) found |= follow(way, reading);
      if (count == most || runs_out(reading) || !belongs(text_[reading.offset])) return found;
    }
  }

  bool follow_name(std::string_view way, Reading reading, std::string_view name) {
    reading.name = name;
    reading.name_end = reading.offset += name.size();
    return follow(way, reading);
  }

  bool follow_names(std::string_view way, const Reading& reading) {
    const std::string_view rest = text_.substr(reading.offset);
    bool found = false;
    for (const std::string_view name : names_) {
      if (rest.starts_with(name)) {
        found |= follow_name(way, reading, name);
      } else if (name.starts_with(rest)) {
        match_.is_open = true;
      }
    }
    return found;
  }

  bool follow_any_name(std::string_view way, const Reading& reading) {
    const std::string_view rest = text_.substr(reading.offset, kMaxKeyBytes);
    for (size_t size = 0; size <= rest.size(); ++size) {
      if (follow_name(way, reading, rest.substr(0, size))) return true;
    }
    return false;
  }

  std::string_view text_;
  std::span<const std::string> names_;
  Match match_;
};

}  // namespace

Match match(const Mark& mark, std::string_view text, std::span<const std::string> names) {
  Matcher matcher(text, names);
  for (const std::string& way : mark) matcher.follow(way, {});
  return matcher.result();
}

Mark joined(const Mark& first, const Mark& second) {
  if (first.empty() || second.empty()) return first.empty() ? second : first;
  Mark both;
  for (const std::string& start : first) {
    for (const std::string& end : second) both.push_back(start + end);
  }
  return both;
}

std::string usual_text(const Mark& mark, std::string_view name, std::string_view id) {
  std::string text;
  if (mark.empty()) return text;
  for (const char symbol : std::string_view(mark.front()).substr(0, mark.front().find('^'))) {
    if (symbol == '@' || symbol == '#') {
      text += symbol == '@' ? name : id;
    } else if (symbol != '~') {
      text += symbol;
    }
  }
  return text;
}

}  // namespace turing
