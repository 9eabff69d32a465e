#include "text/tokenizer/json_file.hpp"

#include <span>
#include <string>

#include "base/error.hpp"
#include "base/json.hpp"
#include "text/tokenizer/utf8.hpp"
#include "text/tokenizer/vocabulary.hpp"

namespace turing::tokenizer {

JsonField::JsonField(simdjson::dom::element value, std::string_view name)
    : value_(value), name_(name), present_(!value.is_null()) {}

template <class T>
T JsonField::as(std::string_view kind) const {
  if (!present_) fail("{} is missing", excerpt(name_));
  T result{};
  if (value_.get(result) != simdjson::SUCCESS) fail("{} is not {}", excerpt(name_), kind);
  return result;
}

JsonField JsonField::operator[](std::string_view key) const {
  JsonField field;
  field.name_ = key;
  if (present_ && as<simdjson::dom::object>("an object")[key].get(field.value_) == simdjson::SUCCESS)
    field.present_ = !field.value_.is_null();
  return field;
}

void JsonField::for_each_field(FunctionRef<void(std::string_view, JsonField)> visit) const {
  if (!present_) return;
  for (const auto [key, value] : as<simdjson::dom::object>("an object")) visit(key, {value, key});
}

void JsonField::for_each_item(FunctionRef<void(JsonField)> visit) const {
  if (!present_) return;
  for (const auto item : as<simdjson::dom::array>("an array")) visit({item, name_});
}

std::string_view JsonField::string() const { return as<std::string_view>("a string"); }
bool JsonField::flag_or(bool absent) const { return present_ ? as<bool>("true or false") : absent; }
double JsonField::number_or(double absent) const { return present_ ? as<double>("a number") : absent; }

Token JsonField::token() const {
  const auto id = as<int64_t>("an integer");
  if (id < 0 || id >= kMaxTokens) fail("{} is {}; ids run from 0 to {}", excerpt(name_), id, kMaxTokens - 1);
  return static_cast<Token>(id);
}

namespace {

// simdjson refuses integers past 64 bits, and transformers writes 10^30 for "no limit". A decimal point
// in such a number keeps the text valid; no reader wants the value.
void blunt_long_integers(std::span<char> text) {
  constexpr size_t kMaxDigits = 19;
  bool in_string = false;
  size_t digits = 0;
  bool in_fraction = false;
  for (size_t i = 0; i < text.size(); ++i) {
    const char c = text[i];
    if (!in_string && c >= '0' && c <= '9') {
      ++digits;
      continue;
    }
    if (digits > kMaxDigits && !in_fraction && c != '.') text[i - 2] = '.';
    digits = 0;
    in_fraction = c == '.';
    if (c == '"') in_string = !in_string;
    if (c == '\\') ++i;
  }
}

// The text and the parser's index are freed on return, before the reader allocates anything.
simdjson::dom::document parse_file(const File& file) {
  constexpr uint64_t kMaxBytes = 128 << 20;
  const std::filesystem::path& path = file.path();
  if (file.size() > kMaxBytes)
    fail("{} has {} bytes; the limit is {}", path.string(), file.size(), kMaxBytes);
  std::string padded(file.size() + simdjson::SIMDJSON_PADDING, '\0');
  std::span<char> text(padded.data(), file.size());
  file.read(0, std::as_writable_bytes(text));
  text = text.last(without_byte_order_mark({text.data(), text.size()}).size());

  simdjson::dom::document document;
  simdjson::dom::parser parser;
  const auto parse = [&] {
    return parser.parse_into_document(document, text.data(), text.size(), false).error();
  };
  simdjson::error_code error = parser.allocate(text.size(), kMaxJsonDepth);
  if (error == simdjson::SUCCESS) error = parse();
  if (error == simdjson::NUMBER_ERROR) {
    blunt_long_integers(text);
    error = parse();
  }
  if (error != simdjson::SUCCESS)
    fail("{} is not valid JSON: {}", path.string(), simdjson::error_message(error));
  return document;
}

}  // namespace

void read_json_file(const File& file, FunctionRef<void(JsonField)> reader) {
  const simdjson::dom::document document = parse_file(file);
  try {
    reader({document.root(), "the top level"});
  } catch (const Error& error) {
    fail("{}: {}", file.path().string(), error.what());
  }
}

}  // namespace turing::tokenizer
