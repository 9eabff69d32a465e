#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "base/error.hpp"
#include "text/jinja/access.hpp"
#include "text/jinja/builtins.hpp"
#include "text/jinja/formatting.hpp"
#include "text/jinja/numerals.hpp"
#include "text/jinja/operators.hpp"
#include "text/jinja/printing.hpp"
#include "text/jinja/strings.hpp"
#include "text/jinja/unicode.hpp"

// The filters on strings and numbers.
namespace turing::jinja {
namespace {

Value default_filter(const Value& value, Arguments& arguments) {
  const Value otherwise = arguments.take("default_value", Text());
  const bool if_false = arguments.take("boolean", false).is_true();
  return value.is(Kind::undefined) || (if_false && !value.is_true()) ? otherwise : value;
}

// Filters such as `upper` are the method of that name, on the value as a string.
Value call_on_string(const Value& value, std::string_view method, Arguments& arguments) {
  return call_method({to_string(value), Value::plain(method)}, arguments);
}

Value replace_filter(const Value& value, Arguments& arguments) {
  const Value old = to_string(arguments.take("old"));
  const Value replacement = to_string(arguments.take("new"));
  const Value count = arguments.take("count", Value::none());
  return replace(to_string(value).text(), old.bytes(), replacement.text(),
                 count.is(Kind::none) ? -1 : count.integer());
}

Value indentation(const Value& width) {
  if (width.is(Kind::string)) return width;
  Text spaces;
  spaces.append_spaces(to_size(width));
  return spaces;
}

Value indent(const Value& value, Arguments& arguments) {
  const Value margin = indentation(arguments.take("width", 4));
  const bool first = arguments.take("first", false).is_true();
  const bool blank = arguments.take("blank", false).is_true();
  const List lines = split_lines(value.followed_by(Value::plain("\n")).text(), false);
  Text out;
  for (size_t i = 0; i < lines.size(); ++i) {
    if (i > 0) out.append("\n");
    if (i == 0 ? first : blank || lines[i].is_true()) out.append(margin.text());
    out.append(lines[i].text());
  }
  return Value(std::move(out)).with_markup(value.is_markup());
}

Value truncate_filter(const Value& value, Arguments& arguments) {
  const size_t length = to_size(arguments.take("length", 255));
  const bool kill_words = arguments.take("killwords", false).is_true();
  const Value end = arguments.take("end", Value::plain("..."));
  const size_t leeway = to_size(arguments.take("leeway", 5));
  if (length < end.length()) fail("'truncate' needs room for its ending");
  if (value.length() <= length + leeway) return value;
  Value kept = get_slice(value, 0, length - end.length(), 1);
  if (!kill_words) kept = split(kept.text(), Value::plain(" "), 1, Side::right)[0];
  return apply_operator(Operator::add, kept.with_markup(value.is_markup()), end);
}

Value count_words(const Value& value, Arguments&) {
  const Value characters = to_string(value).iterate();
  size_t words = 0;
  bool in_word = false;
  for (const Value& character : characters.items()) {
    const bool was_in_word = in_word;
    in_word = character.bytes() == "_" || any_character(character.bytes(), is_alphanumeric);
    words += in_word && !was_in_word;
  }
  return words;
}

Value format(const Value& value, Arguments& arguments) {
  List positional = arguments.take_positional();
  Dict named = arguments.take_named();
  if (named.size() == 0) return format_with_percent(to_string(value), {std::move(positional), Kind::tuple});
  if (!positional.empty()) fail("'format' takes positional or named arguments, not both");
  return format_with_percent(to_string(value), std::move(named));
}

// transformers' own, which is `json.dumps` and escapes no HTML.
Value tojson(const Value& value, Arguments& arguments) {
  JsonStyle style{.key_separator = Value::plain(": ")};
  style.ensure_ascii = arguments.take("ensure_ascii", false).is_true();
  const Value width = arguments.take("indent", Value::none());
  if (!width.is(Kind::none)) style.indent = indentation(width);
  style.item_separator = Value::plain(style.indent ? "," : ", ");
  if (const Value separators = arguments.take("separators", Value::none()); !separators.is(Kind::none)) {
    const Value pair = separators.iterate();
    if (pair.length() != 2) fail("'tojson' takes two separators");
    style.item_separator = pair.items()[0];
    style.key_separator = pair.items()[1];
  }
  style.sort_keys = arguments.take("sort_keys", false).is_true();
  return to_json(value, style);
}

std::optional<double> to_real(const Value& value) {
  value.require_defined();
  if (value.is(Kind::string)) return parse_real(value.bytes());
  return value.is_number() ? std::optional(value.real()) : std::nullopt;
}

Value int_filter(const Value& value, Arguments& arguments) {
  const Value otherwise = arguments.take("default", 0);
  const size_t base = to_size(arguments.take("base", 10));
  if (value.is_integral()) return value.integer();
  if (value.is(Kind::string) && base != 1 && base <= 36) {
    if (const auto integer = parse_integer(value.bytes(), base)) return *integer;
  }
  const std::optional<double> real = to_real(value);
  return real && std::isfinite(*real) ? truncate(*real) : otherwise;
}

Value float_filter(const Value& value, Arguments& arguments) {
  const Value otherwise = arguments.take("default", 0.0);
  const std::optional<double> real = to_real(value);
  return real ? *real : otherwise;
}

Value absolute(const Value& value, Arguments&) {
  if (value.is(Kind::real)) return std::abs(value.real());
  return std::max(value.integer(), -value.integer());
}

Value round_filter(const Value& value, Arguments& arguments) {
  const Integer digits = arguments.take("precision", 0).integer();
  const Value method = arguments.take("method", Value::plain("common"));
  if (digits < 0 || digits > 30) fail("'round' supports a precision from 0 to 30");
  if (method.bytes() == "common") {
    if (value.is_integral()) return value.integer();
    // Through decimal text, which rounds the exact value and breaks ties to even.
    return parse_real(fmt::format("{:.{}f}", value.real(), static_cast<int>(digits))).value();
  }
  if (method.bytes() != "ceil" && method.bytes() != "floor")
    fail("'round' has no method '{}'", method.bytes());
  const double scale = std::pow(10.0, static_cast<double>(digits));
  const double scaled = value.real() * scale;
  return static_cast<double>(truncate(method.bytes() == "ceil" ? std::ceil(scaled) : std::floor(scaled))) /
         scale;
}

Value escape(const Value& value, Arguments&) { return escape_html(to_string(value)); }

constexpr Builtin kFilters[] = {
    {"default", default_filter},
    {"d", default_filter},
    {"string", [](const Value& value, Arguments&) { return to_string(value); }},
    {"safe", [](const Value& value, Arguments&) { return to_string(value).with_markup(true); }},
    {"escape", escape},
    {"e", escape},
    {"forceescape",
     [](const Value& value, Arguments&) { return escape_html(to_string(value).with_markup(false)); }},
    {"trim",
     [](const Value& value, Arguments& arguments) { return call_on_string(value, "strip", arguments); }},
    {"lower",
     [](const Value& value, Arguments& arguments) { return call_on_string(value, "lower", arguments); }},
    {"upper",
     [](const Value& value, Arguments& arguments) { return call_on_string(value, "upper", arguments); }},
    {"capitalize",
     [](const Value& value, Arguments& arguments) { return call_on_string(value, "capitalize", arguments); }},
    {"title",
     [](const Value& value, Arguments&) -> Value {
       return change_case(to_string(value).text(), Case::words);
     }},
    {"center",
     [](const Value& value, Arguments& arguments) -> Value {
       return center(to_string(value).text(), to_size(arguments.take("width", 80)), Text(" ").view());
     }},
    {"replace", replace_filter},
    {"indent", indent},
    {"truncate", truncate_filter},
    {"wordcount", count_words},
    {"format", format},
    {"tojson", tojson},
    {"int", int_filter},
    {"float", float_filter},
    {"abs", absolute},
    {"round", round_filter},
    {"attr", [](const Value& value,
                Arguments& arguments) { return get_own_attribute(value, arguments.take("name")); }},
};

}  // namespace

const Builtin* find_filter(std::string_view name) {
  const Builtin* filter = find_builtin(kFilters, name);
  return filter ? filter : find_sequence_filter(name);
}

}  // namespace turing::jinja
