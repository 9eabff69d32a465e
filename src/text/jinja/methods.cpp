#include <algorithm>

#include "base/error.hpp"
#include "text/jinja/access.hpp"
#include "text/jinja/builtins.hpp"
#include "text/jinja/formatting.hpp"
#include "text/jinja/loop.hpp"
#include "text/jinja/operators.hpp"
#include "text/jinja/strings.hpp"
#include "text/jinja/unicode.hpp"

namespace turing::jinja {
namespace {

template <Side side>
Value strip_method(const Value& self, Arguments& arguments) {
  return strip(self.text(), arguments.take("chars", Value::none()), side);
}

template <Side from>
Value split_method(const Value& self, Arguments& arguments) {
  const Value separator = arguments.take("sep", Value::none());
  return split(self.text(), separator, arguments.take("maxsplit", -1).integer(), from);
}

template <Side from>
Value partition(const Value& self, Arguments& arguments) {
  const Value separator = arguments.take("sep");
  const List parts = split(self.text(), separator.text(), 1, from);
  const Value empty = Text();
  if (parts.size() == 1) {
    return {from == Side::left ? List{self, empty, empty} : List{empty, empty, self}, Kind::tuple};
  }
  const TextView middle =
      self.text().slice(parts[0].text().size(), self.text().size() - parts[1].text().size());
  return {List{parts[0], middle, parts[1]}, Kind::tuple};
}

// The part of a string that the optional `start` and `end` select.
struct Window {
  Window(const Value& self, Arguments& arguments) : text(self) {
    const Value* start = arguments.find("start");
    if (!start) return;
    const Value none = Value::none();
    text = get_slice(self, *start, arguments.take("end", none), none);
    skipped = self.length() - get_slice(self, *start, none, none).length();
  }

  Value text;
  size_t skipped = 0;  // characters
};

bool has_affix(std::string_view text, std::string_view affix, Side side) {
  Budget::spend_bytes(affix.size());
  return side == Side::left ? text.starts_with(affix) : text.ends_with(affix);
}

template <Side side>
Value affix_test(const Value& self, Arguments& arguments) {
  const Value affix = arguments.take("affix");
  const Window window(self, arguments);
  const auto matches = [&](const Value& choice) {
    return has_affix(window.text.bytes(), choice.bytes(), side);
  };
  return affix.is(Kind::tuple) ? std::any_of(affix.items().begin(), affix.items().end(), matches)
                               : matches(affix);
}

template <Side side>
Value remove_affix(const Value& self, Arguments& arguments) {
  const Value affix = arguments.take("affix");
  if (!has_affix(self.bytes(), affix.bytes(), side)) return self;
  const TextView text = self.text();
  return side == Side::left ? text.from(affix.text().size())
                            : text.slice(0, text.size() - affix.text().size());
}

template <Side from, bool required>
Value find_method(const Value& self, Arguments& arguments) {
  const Value needle = arguments.take("sub");
  const Window window(self, arguments);
  const std::string_view text = window.text.bytes();
  const size_t offset =
      from == Side::left ? find_first(text, needle.bytes()) : find_last(text, needle.bytes());
  if (offset != kNotFound) return window.skipped + count_characters(text.substr(0, offset));
  if (required) fail("the substring is not found");
  return -1;
}

Value count_substrings(const Value& self, Arguments& arguments) {
  const Value needle = arguments.take("sub");
  const Window window(self, arguments);
  if (needle.bytes().empty()) return window.text.length() + 1;
  return split(window.text.text(), needle, -1, Side::left).size() - 1;
}

Value replace_method(const Value& self, Arguments& arguments) {
  const Value old = arguments.take("old");
  Value replacement = arguments.take("new");
  if (self.is_markup()) replacement = escape_html(replacement);
  return replace(self.text(), old.bytes(), replacement.text(), arguments.take("count", -1).integer());
}

Value join_with(const Value& self, Arguments& arguments) {
  const Value parts = arguments.take("iterable").iterate();
  Text joined;
  for (size_t i = 0; i < parts.length(); ++i) {
    if (i > 0) joined.append(self.text());
    joined.append((self.is_markup() ? escape_html(parts.items()[i]) : parts.items()[i]).text());
  }
  return joined;
}

Value format_fields(const Value& self, Arguments& arguments) {
  const List positional = arguments.take_positional();
  return format_with_braces(self, positional, arguments.take_named());
}

template <Case wanted>
Value case_method(const Value& self, Arguments&) {
  return change_case(self.text(), wanted);
}

template <Side side>
Value justify(const Value& self, Arguments& arguments) {
  const size_t width = to_size(arguments.take("width"));
  const Value fill = arguments.take("fillchar", Value::plain(" "));
  return side == Side::both ? center(self.text(), width, fill.text())
                            : pad(self.text(), width, fill.text(), side);
}

Value fill_with_zeros(const Value& self, Arguments& arguments) {
  const size_t width = to_size(arguments.take("width"));
  const size_t sign = self.bytes().starts_with('-') || self.bytes().starts_with('+');
  Text result(self.text().slice(0, sign));
  result.append(
      pad(self.text().from(sign), width - std::min(width, sign), Text("0").view(), Side::left).view());
  return result;
}

template <bool (*test)(char32_t)>
Value all_characters(const Value& self, Arguments&) {
  return self.is_true() && !any_character(self.bytes(), [](char32_t code) { return !test(code); });
}

constexpr Builtin kStringMethods[] = {
    {"strip", strip_method<Side::both>},
    {"lstrip", strip_method<Side::left>},
    {"rstrip", strip_method<Side::right>},
    {"split", split_method<Side::left>},
    {"rsplit", split_method<Side::right>},
    {"splitlines",
     [](const Value& self, Arguments& arguments) -> Value {
       return split_lines(self.text(), arguments.take("keepends", false).is_true());
     }},
    {"partition", partition<Side::left>},
    {"rpartition", partition<Side::right>},
    {"startswith", affix_test<Side::left>},
    {"endswith", affix_test<Side::right>},
    {"removeprefix", remove_affix<Side::left>},
    {"removesuffix", remove_affix<Side::right>},
    {"find", find_method<Side::left, false>},
    {"rfind", find_method<Side::right, false>},
    {"index", find_method<Side::left, true>},
    {"rindex", find_method<Side::right, true>},
    {"count", count_substrings},
    {"replace", replace_method},
    {"join", join_with},
    {"format", format_fields},
    {"lower", case_method<Case::lower>},
    {"upper", case_method<Case::upper>},
    {"capitalize", case_method<Case::capitalized>},
    {"title", case_method<Case::title>},
    {"ljust", justify<Side::right>},
    {"rjust", justify<Side::left>},
    {"center", justify<Side::both>},
    {"zfill", fill_with_zeros},
    {"isspace", all_characters<is_space>},
    {"isalpha", all_characters<is_letter>},
    {"isalnum", all_characters<is_alphanumeric>},
    {"isdigit", all_characters<is_digit>},
    {"isdecimal", all_characters<is_digit>},
    {"islower", [](const Value& self, Arguments&) -> Value { return is_all_lower(self.bytes()); }},
    {"isupper", [](const Value& self, Arguments&) -> Value { return is_all_upper(self.bytes()); }},
    // Python has these too.
    {"casefold"},
    {"encode"},
    {"expandtabs"},
    {"format_map"},
    {"isascii"},
    {"isidentifier"},
    {"isnumeric"},
    {"isprintable"},
    {"istitle"},
    {"maketrans"},
    {"swapcase"},
    {"translate"},
};

Value get(const Value& self, Arguments& arguments) {
  const Value* entry = self.dict().find(arguments.take("key"));
  const Value otherwise = arguments.take("default", Value::none());
  return entry ? *entry : otherwise;
}

template <List (Dict::*part)() const>
Value view(const Value& self, Arguments&) {
  return {(self.dict().*part)(), Kind::view};
}

Value copy(const Value& self, Arguments&) { return self; }

constexpr Builtin kDictMethods[] = {
    {"get", get},
    {"items", view<&Dict::pairs>},
    {"keys", view<&Dict::keys>},
    {"values", view<&Dict::values>},
    {"copy", copy},
    {"fromkeys"},
};

Value index_of_item(const Value& self, Arguments& arguments) {
  const Value wanted = arguments.take("value");
  for (size_t i = 0; i < self.length(); ++i) {
    if (equal(self.items()[i], wanted)) return i;
  }
  fail("the item is not in the list");
}

Value count_items(const Value& self, Arguments& arguments) {
  const Value wanted = arguments.take("value");
  size_t count = 0;
  for (const Value& item : self.items()) count += equal(item, wanted);
  return count;
}

constexpr Builtin kListMethods[] = {{"index", index_of_item}, {"count", count_items}, {"copy", copy}};

Value cycle(const Value& self, Arguments& arguments) {
  const List choices = arguments.take_positional();
  if (choices.empty()) fail("'cycle' needs an argument");
  return choices[self.loop().index() % choices.size()];
}

Value changed(const Value& self, Arguments& arguments) {
  const Value now = arguments.take_positional();
  Dict& memory = *self.loop().memory;
  const Value* before = memory.find(Value::none());
  if (before && equal(*before, now)) return false;
  memory.set(Value::none(), now);
  return true;
}

constexpr Builtin kLoopMethods[] = {{"cycle", cycle}, {"changed", changed}};

const Builtin* method_of(const Value& object, std::string_view name) {
  if (object.is(Kind::string)) return find_builtin(kStringMethods, name);
  if (object.is(Kind::dict)) return find_builtin(kDictMethods, name);
  if (object.is(Kind::loop)) return find_builtin(kLoopMethods, name);
  return object.is_indexed() ? find_builtin(kListMethods, name) : nullptr;
}

// The strings that a method of markup gives are markup.
Value as_markup(const Value& result) {
  if (!result.has_items()) return result.with_markup(result.is(Kind::string));
  List parts;
  for (const Value& part : result.items()) parts.add(part.with_markup(true));
  return {std::move(parts), result.kind()};
}

}  // namespace

bool has_method(const Value& object, std::string_view name) { return method_of(object, name) != nullptr; }

bool is_mutator(const Value& object, std::string_view name) {
  static constexpr std::string_view kOfDict[] = {"clear", "pop", "popitem", "setdefault", "update"};
  static constexpr std::string_view kOfList[] = {"append", "clear",  "extend",  "insert",
                                                 "pop",    "remove", "reverse", "sort"};
  if (object.is(Kind::dict)) return std::ranges::count(kOfDict, name) > 0;
  return object.is(Kind::list) && std::ranges::count(kOfList, name) > 0;
}

Value call_method(const Method& method, Arguments& arguments) {
  const Builtin* builtin = method_of(method.self, method.name.bytes());
  if (!builtin->function) fail_as_unknown("method", builtin->name);
  const Value result = builtin->call(method.self, arguments);
  return method.self.is_markup() ? as_markup(result) : result;
}

}  // namespace turing::jinja
