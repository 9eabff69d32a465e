#include "text/schema/numbers.hpp"

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <string>

namespace turing::schema {
namespace {

using grammar::Count;
using grammar::Grammar;
using grammar::Language;

constexpr int kDecimals = 17;
constexpr int kMaxDigits = 20;  // on each side of the point, so that a model cannot run on
constexpr long double kExactDoubles = 0x1p53L;

constexpr Fixed power_of_ten(int exponent) { return exponent == 0 ? 1 : 10 * power_of_ten(exponent - 1); }
constexpr Fixed kOne = power_of_ten(kDecimals);
constexpr Fixed kBeyond = power_of_ten(kDecimals + kMaxDigits);

// Of the decimal that the schema's author wrote: the shortest that rounds to this double.
Fixed round_down(long double value, bool magnitude_up = false) {
  if (value < 0) return -round_down(-value, !magnitude_up);
  if (value >= 1e20L) return kBeyond;
  if (value >= kExactDoubles) return static_cast<Fixed>(value) * kOne;
  std::array<char, 400> text{};
  std::to_chars(text.begin(), text.end(), std::fabs(static_cast<double>(value)), std::chars_format::fixed);
  const char* digit = text.data();
  Fixed fixed = 0;
  for (; *digit != '\0' && *digit != '.'; ++digit) fixed = fixed * 10 + (*digit - '0');
  if (*digit == '.') ++digit;
  for (int place = 0; place < kDecimals; ++place) fixed = fixed * 10 + (*digit != '\0' ? *digit++ - '0' : 0);
  return fixed + (magnitude_up && *digit != '\0' ? 1 : 0);
}

Fixed round_up(long double value) { return -round_down(-value); }

Fixed common_multiple(Fixed one, Fixed other) {
  Fixed divisor = one;
  for (Fixed rest = other; rest != 0;) divisor = std::exchange(rest, divisor % rest);
  return one / divisor > kBeyond / other ? kBeyond : one / divisor * other;
}

Language digits(Grammar& grammar, Count count, char lowest = '0') {
  return grammar.repeat(grammar.character_of({{lowest, '9'}}), count);
}

Language any_fraction(Grammar& grammar, bool integers) {
  if (integers) return Language::kEmpty;
  return grammar.optional(grammar.sequence({grammar.literal("."), digits(grammar, {1, kMaxDigits})}));
}

Language any_numeral(Grammar& grammar, bool integers) {
  const Language whole = grammar.either(
      {grammar.literal("0"),
       grammar.sequence({digits(grammar, {1, 1}, '1'), digits(grammar, {0, kMaxDigits - 1})})});
  // Two digits keep it within a double's range.
  const Language exponent = grammar.sequence(
      {grammar.character_of({{'E', 'E'}, {'e', 'e'}}),
       grammar.optional(grammar.character_of({{'+', '+'}, {'-', '-'}})), digits(grammar, {1, 2})});
  return grammar.sequence({grammar.optional(grammar.literal("-")), whole, any_fraction(grammar, integers),
                           integers ? Language::kEmpty : grammar.optional(exponent)});
}

// Numerals without a sign. A digit is offered only if some number in the range starts that way.
struct Magnitudes {
  Grammar* grammar;
  Fixed least, most, step;
  bool integers;

  Language all() const {
    std::vector<Language> options;
    for (int digit = 0; digit <= 9; ++digit) options.push_back(with_digit(digit, whole(digit * kOne, 1)));
    return grammar->either(std::move(options));
  }

 private:
  // Of the interval that starts at `value`.
  bool touches(Fixed value, Fixed width) const {
    const Fixed from = std::max(value, least), to = std::min(value + width - 1, most);
    return from <= to && (from + step - 1) / step * step <= to;
  }
  bool covers(Fixed value, Fixed width) const {
    return step == (integers ? kOne : 1) && value >= least && value + width - (integers ? kOne : 0) <= most;
  }

  Language with_digit(int digit, Language rest) const {
    return grammar->sequence({grammar->literal(std::to_string(digit)), rest});
  }
  Language ending_at(Fixed value) const { return touches(value, 1) ? Language::kEmpty : Language::kNothing; }

  // What may follow `length` digits before the point.
  Language whole(Fixed value, int length) const {
    Count more{kMaxDigits, -1};
    bool is_free = true;
    Fixed scale = 1;
    for (int added = 0; added <= (value == 0 ? 0 : kMaxDigits - length); ++added, scale *= 10) {
      if (!touches(value * scale, kOne * scale)) continue;
      more = {std::min(more.least, added), added};
      is_free &= covers(value * scale, kOne * scale);
    }
    if (!more.is_possible()) return Language::kNothing;
    if (is_free) return grammar->sequence({digits(*grammar, more), any_fraction(*grammar, integers)});
    return grammar->deferred([self = *this, value, length, is_last = more.most == 0] {
      std::vector<Language> options{self.ending_at(value)};
      if (!self.integers)
        options.push_back(
            self.grammar->sequence({self.grammar->literal("."), self.decimal(value, kOne / 10)}));
      for (int digit = 0; digit <= 9 && !is_last; ++digit)
        options.push_back(self.with_digit(digit, self.whole(value * 10 + digit * kOne, length + 1)));
      return self.grammar->either(std::move(options));
    });
  }

  // One more digit, worth `unit`, and what may follow it.
  Language decimal(Fixed before, Fixed unit) const {
    std::vector<Language> options;
    for (int digit = 0; digit <= 9 && unit > 0; ++digit) {
      const Fixed value = before + digit * unit;
      if (!touches(value, unit)) continue;
      const auto rest = [self = *this, value, unit] {
        return self.grammar->either({self.ending_at(value), self.decimal(value, unit / 10)});
      };
      options.push_back(with_digit(
          digit, covers(value, unit) ? digits(*grammar, {0, kMaxDigits}) : grammar->deferred(rest)));
    }
    return grammar->either(std::move(options));
  }
};

}  // namespace

long double above(long double value) {
  if (std::fabs(value) >= kExactDoubles) return value + 1;
  return std::nextafter(static_cast<double>(value), HUGE_VAL);
}

std::optional<Fixed> step_of(long double multiple) {
  const Fixed step = round_down(multiple);
  return step > 0 && step < kBeyond && step == round_up(multiple) ? std::optional(step) : std::nullopt;
}

std::vector<NumberRange> intersect(const std::vector<NumberRange>& ones,
                                   const std::vector<NumberRange>& others) {
  std::vector<NumberRange> common;
  for (const NumberRange& one : ones) {
    for (const NumberRange& other : others) {
      const long double least = std::max(one.least, other.least), most = std::min(one.most, other.most);
      if (least <= most) common.push_back({least, most, common_multiple(one.step, other.step)});
    }
  }
  return common;
}

std::vector<NumberRange> gaps_of(std::vector<NumberRange> ranges) {
  std::ranges::sort(ranges, {}, &NumberRange::least);
  std::vector<NumberRange> gaps;
  long double next = -NumberRange::kInfinity;
  for (const NumberRange& range : ranges) {
    if (next < range.least) gaps.push_back({next, below(range.least)});
    next = std::max(next, above(range.most));
  }
  if (next < NumberRange::kInfinity) gaps.push_back({.least = next});
  return gaps;
}

Language numerals(Grammar& grammar, const NumberRange& range, bool integers) {
  if (range == NumberRange()) return any_numeral(grammar, integers);
  // A reader who takes a larger multiple for a double would round it to something else.
  const Fixed limit = range.step == 1 || integers ? kBeyond : power_of_ten(kDecimals + 12);
  const Fixed least = std::max(round_up(range.least), -limit), most = std::min(round_down(range.most), limit);
  const Fixed step = integers ? common_multiple(range.step, kOne) : range.step;
  const Magnitudes positive{&grammar, std::max<Fixed>(least, 0), most, step, integers};
  const Magnitudes negative{&grammar, std::max<Fixed>(-most, 1), -least, step, integers};
  return grammar.either({positive.all(), grammar.sequence({grammar.literal("-"), negative.all()})});
}

}  // namespace turing::schema
