#include "text/jinja/numerals.hpp"

#include <cctype>
#include <charconv>

#include "base/error.hpp"
#include "text/jinja/operators.hpp"
#include "text/jinja/unicode.hpp"

namespace turing::jinja {
namespace {

struct Numeral {
  bool negative = false;
  std::string digits;  // in lower case; an underscore remains only where none may stand
};

Numeral clean(std::string_view text) {
  text.remove_prefix(leading_space(text));
  text.remove_suffix(trailing_space(text));
  Budget::spend(text.size());
  Numeral numeral{.negative = text.starts_with('-')};
  if (numeral.negative || text.starts_with('+')) text.remove_prefix(1);
  const auto is_figure = [&](size_t i) { return i < text.size() && std::isalnum(text[i] & 0xFF); };
  for (size_t i = 0; i < text.size(); ++i) {
    if (text[i] != '_' || !is_figure(i - 1) || !is_figure(i + 1))
      numeral.digits += std::tolower(text[i] & 0xFF);
  }
  return numeral;
}

}  // namespace

std::optional<Integer> parse_integer(std::string_view text, int base) {
  const Numeral numeral = clean(text);
  std::string_view digits = numeral.digits;
  for (const auto& [prefix, radix] : {std::pair{"0b", 2}, {"0o", 8}, {"0x", 16}}) {
    if ((base != 0 && base != radix) || !digits.starts_with(prefix)) continue;
    digits.remove_prefix(2);
    base = radix;
    break;
  }
  if (base == 0) base = 10;
  const std::string_view alphabet = std::string_view("0123456789abcdefghijklmnopqrstuvwxyz").substr(0, base);
  if (digits.empty() || digits.find_first_not_of(alphabet) != std::string_view::npos) return std::nullopt;
  Value total = 0;
  for (const char digit : digits) {
    total =
        apply_operator(Operator::add, apply_operator(Operator::multiply, total, base), alphabet.find(digit));
  }
  return numeral.negative ? -total.integer() : total.integer();
}

std::optional<double> parse_real(std::string_view text) {
  const Numeral numeral = clean(text);
  const char* end = numeral.digits.data() + numeral.digits.size();
  double real = 0;
  const auto [stop, error] = std::from_chars(numeral.digits.data(), end, real);
  if (error == std::errc::invalid_argument || stop != end || numeral.digits[0] == '-') return std::nullopt;
  if (error != std::errc()) fail("{} is out of a float's range", text);
  return numeral.negative ? -real : real;
}

}  // namespace turing::jinja
