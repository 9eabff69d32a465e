#include "fit/gsm8k.hpp"

#include <algorithm>
#include <charconv>
#include <string>
#include <vector>

#include "base/text.hpp"

namespace turing {
namespace {

std::vector<double> numbers_in(std::string_view text) {
  const auto is_digit = [&](size_t at) { return at < text.size() && text[at] >= '0' && text[at] <= '9'; };
  const auto is_comma = [&](size_t at) {
    return text[at] == ',' && is_digit(at + 1) && is_digit(at + 2) && is_digit(at + 3) && !is_digit(at + 4);
  };
  std::vector<double> numbers;
  for (size_t at = 0; at < text.size(); ++at) {
    if (!is_digit(at)) continue;
    const bool is_negative = at > 0 && text[at - 1] == '-' && !(at > 1 && is_digit(at - 2));
    std::string digits = is_negative ? "-" : "";
    for (; at < text.size() && (is_digit(at) || is_comma(at) || (text[at] == '.' && is_digit(at + 1)));
         ++at) {
      if (text[at] != ',') digits += text[at];
    }
    std::from_chars(digits.data(), digits.data() + digits.size(), numbers.emplace_back());
  }
  return numbers;
}

}  // namespace

std::optional<double> final_number(std::string_view solution) {
  const std::string text = lower(solution);
  for (const char* mark : {"####", "\\boxed", "answer is"}) {
    const std::vector<double> after = numbers_in(text.substr(std::min(text.rfind(mark), text.size())));
    if (!after.empty()) return after.front();
  }
  const std::vector<double> all = numbers_in(text);
  return all.empty() ? std::nullopt : std::optional(all.back());
}

}  // namespace turing
