#include "text/jinja/formatting.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "base/error.hpp"
#include "text/jinja/operators.hpp"
#include "text/jinja/printing.hpp"
#include "text/jinja/strings.hpp"
#include "text/jinja/unicode.hpp"

namespace turing::jinja {
namespace {

constexpr size_t kMaxPrecision = 1000;

// What both of Python's format languages can say about one value.
struct Layout {
  Value fill = Value::plain(" ");
  char align = 0;  // '<', '>', '^', or '=' for zeros after the sign
  char sign = 0;   // '+' or ' '
  size_t width = 0;
  std::optional<size_t> precision;
  char type = 0;
};

class Cursor {
 public:
  explicit Cursor(TextView text) : rest(text) {}

  // The next character if it is among `choices`, or else 0.
  char take(std::string_view choices) {
    if (rest.size() == 0 || choices.find(rest.bytes()[0]) == kNotFound) return 0;
    return take_bytes(1).bytes()[0];
  }
  TextView take_until(std::string_view stops) {
    return take_bytes(std::min(rest.bytes().find_first_of(stops), rest.size()));
  }
  TextView take_bytes(size_t count) { return std::exchange(rest, rest.from(count)).slice(0, count); }
  size_t take_number() {
    size_t number = 0;
    while (const char digit = take("0123456789")) {
      number = number * 10 + (digit - '0');
      Budget::check_text_size(number);
    }
    return number;
  }
  void take_sizes(Layout& layout) {
    layout.width = take_number();
    if (take(".")) layout.precision = take_number();
  }

  TextView rest;
};

[[noreturn]] void fail_on_pattern(TextView pattern) {
  fail("the format '{}' is malformed or not supported", pattern.bytes());
}

std::string digits_of(const Value& number, const Layout& layout) {
  const size_t precision = layout.precision.value_or(6);
  if (precision > kMaxPrecision) fail("a precision is above {}", kMaxPrecision);
  const std::string pattern = fmt::format("{{:.{}{}}}", precision, layout.type);
  switch (layout.type) {
    case 'e':
    case 'E':
    case 'f':
    case 'F':
    case 'g':
    case 'G': return fmt::format(fmt::runtime(pattern), number.real());
    default: break;
  }
  if (layout.precision) fail("a precision for this format type is not supported");
  if (layout.type == 0)
    return std::string(to_repr(number.is_integral() ? number.integer() : number).view().bytes());
  return fmt::format(fmt::runtime(std::string("{:") + layout.type + "}"), number.integer());
}

Text lay_out(const Value& value, const Layout& layout) {
  const bool is_text = layout.type == 's' || (layout.type == 0 && !value.is_number());
  const char align = layout.align ? layout.align : is_text ? '<' : '>';
  const Side side = align == '<' ? Side::right : align == '^' ? Side::both : Side::left;
  if (is_text) {
    const TextView text = value.text();
    const size_t end = layout.precision ? offset_of_character(text.bytes(), *layout.precision) : text.size();
    return pad(text.slice(0, end), layout.width, layout.fill.text(), side);
  }
  std::string digits = digits_of(value, layout);
  if (layout.sign && digits[0] != '-') digits.insert(0, 1, layout.sign);
  if (align == '=' && layout.width > digits.size()) {
    digits.insert(layout.sign || digits[0] == '-' ? 1 : 0, layout.width - digits.size(), '0');
  }
  return pad(Text(digits).view(), layout.width, layout.fill.text(), side);
}

Layout parse_percent_layout(Cursor& cursor) {
  Layout layout{.align = '>'};
  while (const char flag = cursor.take("-0+ ")) {
    if (flag == '-') layout.align = '<';
    if (flag == '0' && layout.align != '<') layout.align = '=';
    if (flag == '+' || (flag == ' ' && !layout.sign)) layout.sign = flag;
  }
  cursor.take_sizes(layout);
  layout.type = cursor.take("srdixXoeEfFgG");
  return layout;
}

Value convert_for_percent(const Value& value, Layout& layout) {
  if (layout.type == 'r' || layout.type == 's') {
    return std::exchange(layout.type, 's') == 'r' ? to_repr(value) : to_string(value);
  }
  if (layout.type == 'i') layout.type = 'd';
  return layout.type == 'd' && value.is(Kind::real) ? truncate(value.real()) : value;
}

Layout parse_brace_layout(TextView text) {
  Cursor cursor(text);
  Layout layout;
  const size_t first = character_at(text.bytes(), 0).size;
  if (Cursor(text.from(first)).take("<>^")) layout.fill = cursor.take_bytes(first);
  layout.align = cursor.take("<>^");
  layout.sign = cursor.take("+ ");
  if (cursor.take("0")) {
    if (layout.align) fail_on_pattern(text);
    layout.align = '=';
  }
  cursor.take_sizes(layout);
  layout.type = cursor.take("sdbxXoeEfFgG");
  if (cursor.rest.size() > 0) fail_on_pattern(text);
  return layout;
}

Value find_field(TextView name, size_t& next, const List& positional, const Dict& named) {
  Cursor cursor(name);
  const size_t index = name.size() == 0 ? next++ : cursor.take_number();
  if (cursor.rest.size() == 0) {
    if (index >= positional.size()) fail("too few values for the format");
    return positional[index];
  }
  const Value* value = named.find(name);
  if (!value) fail("no value for '{}' in the format", name.bytes());
  return *value;
}

void require_plain(const Value& pattern) {
  if (pattern.is_markup()) fail("a format that went through 'safe' is not supported");
}

}  // namespace

Text format_with_percent(const Value& pattern, const Value& values) {
  require_plain(pattern);
  const Value positional = values.is(Kind::tuple) ? values : Value(List{values});
  size_t next = 0;
  Text out;
  for (Cursor cursor(pattern.text()); out.append(cursor.take_until("%")), cursor.take("%");) {
    if (cursor.rest.bytes().starts_with('%')) {
      out.append(cursor.take_bytes(1));
      continue;
    }
    const Value* value = nullptr;
    if (cursor.take("(")) {
      value = values.dict().find(cursor.take_until(")"));
      cursor.take(")");
    } else if (next < positional.length()) {
      value = &positional.items()[next++];
    }
    if (!value) fail("too few values for the format");
    Layout layout = parse_percent_layout(cursor);
    if (!layout.type) fail_on_pattern(pattern.text());
    const Value converted = convert_for_percent(*value, layout);
    out.append(lay_out(converted, layout).view());
  }
  const bool may_go_unused = values.is(Kind::dict) || values.is(Kind::list) || values.is(Kind::undefined);
  if (next < positional.length() && !may_go_unused) fail("too many values for the format");
  return out;
}

Text format_with_braces(const Value& pattern, const List& positional, const Dict& named) {
  require_plain(pattern);
  size_t next = 0;
  Text out;
  for (Cursor cursor(pattern.text()); out.append(cursor.take_until("{}")), cursor.rest.size() > 0;) {
    if (cursor.rest.bytes().starts_with("{{") || cursor.rest.bytes().starts_with("}}")) {
      out.append(cursor.take_bytes(2).from(1));
      continue;
    }
    if (!cursor.take("{")) fail_on_pattern(pattern.text());
    Value value = find_field(cursor.take_until("!:}"), next, positional, named);
    if (cursor.take("!")) {
      const char conversion = cursor.take("rs");
      if (!conversion) fail_on_pattern(pattern.text());
      value = conversion == 'r' ? to_repr(value) : to_string(value);
    }
    const TextView layout = cursor.take(":") ? cursor.take_until("}") : cursor.take_bytes(0);
    if (!cursor.take("}")) fail_on_pattern(pattern.text());
    const Value field = layout.size() > 0 ? lay_out(value, parse_brace_layout(layout)) : to_string(value);
    out.append(field.text());
  }
  return out;
}

}  // namespace turing::jinja
