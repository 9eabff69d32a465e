#include "text/jinja/printing.hpp"

#include <fmt/format.h>

#include <cmath>

#include "base/error.hpp"
#include "text/jinja/operators.hpp"
#include "text/jinja/unicode.hpp"

namespace turing::jinja {
namespace {

// fmt's shortest form turns to an exponent at the same sizes as Python's, but leaves off ".0".
std::string real_repr(double real) {
  if (std::isnan(real)) return "nan";
  std::string digits = fmt::format("{}", real);
  if (digits.find_first_of(".en") == std::string::npos) digits += ".0";
  return digits;
}

// `escape` gives a character's spelling, or nothing if it stands for itself.
template <class Escape>
void write_string(Text& out, TextView text, char quote, Escape escape) {
  const std::string_view bytes = text.bytes();
  out.append({&quote, 1});
  size_t copied = 0;
  for (size_t offset = 0; offset < bytes.size();) {
    const char byte = bytes[offset];
    if (byte >= ' ' && byte <= '~' && byte != '\\' && byte != quote) {
      ++offset;
      continue;
    }
    const Character next = character_at(bytes, offset);
    if (const std::string spelling = escape(next.code); !spelling.empty()) {
      out.append(text.slice(copied, offset));
      out.append(spelling, text.is_quoted(offset));
      copied = offset + next.size;
    }
    offset += next.size;
  }
  out.append(text.from(copied));
  out.append({&quote, 1});
}

std::string short_escape(uint32_t code, char quote) {
  switch (code) {
    case '\\': return "\\\\";
    case '\n': return "\\n";
    case '\r': return "\\r";
    case '\t': return "\\t";
    default: return code == static_cast<uint32_t>(quote) ? std::string{'\\', quote} : "";
  }
}

void write_string_repr(Text& out, TextView text) {
  const auto has = [&](char c) { return text.bytes().find(c) != std::string_view::npos; };
  const char quote = has('\'') && !has('"') ? '"' : '\'';
  write_string(out, text, quote, [&](uint32_t code) {
    std::string spelling = short_escape(code, quote);
    if (!spelling.empty() || is_printable(code)) return spelling;
    if (code <= 0xFF) return fmt::format("\\x{:02x}", code);
    return code <= 0xFFFF ? fmt::format("\\u{:04x}", code) : fmt::format("\\U{:08x}", code);
  });
}

void write_repr(Text& out, const Value& value) {
  const char* separator = "";
  switch (value.kind()) {
    case Kind::undefined: return out.append("Undefined");
    case Kind::none: return out.append("None");
    case Kind::boolean: return out.append(value.is_true() ? "True" : "False");
    case Kind::integer: return out.append(fmt::format("{}", value.integer()));
    case Kind::real: return out.append(real_repr(value.real()));
    case Kind::string:
      if (value.is_markup()) out.append("Markup(");
      write_string_repr(out, value.text());
      return out.append(value.is_markup() ? ")" : "");
    case Kind::list:
    case Kind::tuple:
      out.append(value.is(Kind::list) ? "[" : "(");
      for (const Value& item : value.items()) {
        out.append(std::exchange(separator, ", "));
        write_repr(out, item);
      }
      return out.append(value.is(Kind::list) ? "]" : value.length() == 1 ? ",)" : ")");
    case Kind::dict:
      out.append("{");
      for (const Dict::Entry& entry : value.dict()) {
        out.append(std::exchange(separator, ", "));
        write_repr(out, entry.key);
        out.append(": ");
        write_repr(out, entry.value);
      }
      return out.append("}");
    default: fail("printing {} is not supported", value.type_name());
  }
}

class JsonWriter {
 public:
  JsonWriter(const JsonStyle& style, Text& out) : style_(style), out_(out) {}

  void write(const Value& value) {
    switch (value.kind()) {
      case Kind::string: return write_text(value.text());
      case Kind::list:
      case Kind::tuple: return write_group("[]", value.length(), [&](size_t i) { write(value.items()[i]); });
      case Kind::dict: return write_object(value.dict());
      default: return out_.append(scalar(value));
    }
  }

 private:
  static std::string scalar(const Value& value) {
    if (value.is(Kind::none)) return "null";
    if (value.is(Kind::boolean)) return value.is_true() ? "true" : "false";
    if (value.is(Kind::integer)) return fmt::format("{}", value.integer());
    if (!value.is(Kind::real)) value.fail_as_not("a value that JSON can hold");
    if (std::isnan(value.real())) return "NaN";
    if (std::isinf(value.real())) return value.real() > 0 ? "Infinity" : "-Infinity";
    return real_repr(value.real());
  }

  void write_text(TextView text) {
    write_string(out_, text, '"', [&](uint32_t code) -> std::string {
      if (code == '\b') return "\\b";
      if (code == '\f') return "\\f";
      std::string spelling = short_escape(code, '"');
      if (!spelling.empty() || (code >= ' ' && !style_.ensure_ascii)) return spelling;
      if (code <= 0xFFFF) return fmt::format("\\u{:04x}", code);
      return fmt::format("\\u{:04x}\\u{:04x}", 0xD800 + ((code - 0x10000) >> 10), 0xDC00 + (code & 0x3FF));
    });
  }

  void write_object(const Dict& dict) {
    const std::vector<size_t> order = style_.sort_keys ? sorted_order(dict.keys()) : std::vector<size_t>();
    write_group("{}", dict.size(), [&](size_t i) {
      const Dict::Entry& entry = dict.begin()[style_.sort_keys ? order[i] : i];
      write(entry.key.is(Kind::string) ? entry.key : Value::plain(scalar(entry.key)));
      out_.append(style_.key_separator.text());
      write(entry.value);
    });
  }

  template <class WriteItem>
  void write_group(std::string_view brackets, size_t count, WriteItem write_item) {
    out_.append(brackets.substr(0, 1));
    ++level_;
    for (size_t i = 0; i < count; ++i) {
      if (i > 0) out_.append(style_.item_separator.text());
      break_line();
      write_item(i);
    }
    --level_;
    if (count > 0) break_line();
    out_.append(brackets.substr(1));
  }

  void break_line() {
    if (!style_.indent) return;
    out_.append("\n");
    out_.append_repeated(style_.indent->text(), level_);
  }

  const JsonStyle& style_;
  Text& out_;
  size_t level_ = 0;
};

}  // namespace

Value to_string(const Value& value) {
  if (value.is(Kind::string)) return value;
  return value.is(Kind::undefined) ? Text() : to_repr(value);
}

Text to_repr(const Value& value) {
  Text out;
  write_repr(out, value);
  return out;
}

Text to_json(const Value& value, const JsonStyle& style) {
  Text out;
  JsonWriter(style, out).write(value);
  return out;
}

}  // namespace turing::jinja
