#include "text/reply/arguments.hpp"

#include <algorithm>

#include "text/reply/json_stream.hpp"
#include "text/reply/scanner.hpp"

namespace turing {
namespace {

// Templates print scalars with Python's `str`, so models write them that way too.
const Mark kPythonWords = {"True", "False", "None"};

std::string_view from_python(std::string_view text) {
  return text == "True" ? "true" : text == "False" ? "false" : text == "None" ? "null" : text;
}

// Whatever a reader writes goes through one stream, which alone answers for its being JSON.
class ObjectReader : public ArgumentReader {
 public:
  void close(std::string& json) override { json += object_.has_begun() ? object_.closing() : "{}"; }

 protected:
  bool cannot_begin(Scanner& scanner) const {
    if (object_.has_begun()) return false;
    scanner.take_space();
    return !scanner.rest().empty() && !scanner.rest().starts_with('{');
  }

  // Writes a string's raw text up to `end`, and returns whether that came.
  bool read_string(Scanner& scanner, const Mark& end, std::string& json) {
    std::string text;
    const bool has_ended = scanner.read_until({&end}, text).mark != nullptr;
    object_.push(json_escaped(text) + (has_ended ? "\"" : ""), json);
    return has_ended;
  }

  JsonStream object_;
};

class JsonReader final : public ObjectReader {
 public:
  bool read(Scanner& scanner, std::string& json) override {
    if (cannot_begin(scanner)) return true;
    scanner.read_json(object_, json);
    return object_.has_ended();
  }
};

class BareKeyReader final : public ObjectReader {
 public:
  explicit BareKeyReader(const CallSyntax& syntax) : quote_{syntax.quote} {}

  bool read(Scanner& scanner, std::string& json) override {
    if (cannot_begin(scanner)) return true;
    while (!object_.has_ended() && !scanner.rest().empty()) {
      if (string_end_ != nullptr) {
        if (!read_string(scanner, *string_end_, json)) return false;
        if (string_end_ == &colon_) object_.push(":", json);
        string_end_ = nullptr;
      } else if (!read_between_strings(scanner, json)) {
        return false;
      }
    }
    return object_.has_ended();
  }

 private:
  bool read_between_strings(Scanner& scanner, std::string& json) {
    if (!scanner.take_space().empty()) return true;
    const bool at_key = object_.expects_key();
    const Scanner::Found found = at_key ? scanner.peek({&quote_}) : scanner.peek({&quote_, &kPythonWords});
    if (found.must_wait) return false;
    const std::string_view next = scanner.rest().substr(0, std::max<size_t>(found.size, 1));
    if (found.mark == &quote_ || (at_key && next != "}")) {
      string_end_ = found.mark == &quote_ ? &quote_ : &colon_;
      object_.push("\"", json);
      scanner.skip(found.size);
    } else if (next == "\"") {
      object_.push("?", json);  // no string starts so, and the stream ends at what it refuses
    } else if (object_.push(from_python(next), json) > 0) {
      scanner.skip(next.size());
    }
    return true;
  }

  Mark quote_;
  Mark colon_ = {":"};
  const Mark* string_end_ = nullptr;  // of the string or bare key that is being read
};

class TaggedReader final : public ObjectReader {
 public:
  TaggedReader(const CallSyntax& syntax, const ArgumentTypes* types, int tool)
      : syntax_(syntax), types_(types), tool_(tool) {}

  bool read(Scanner& scanner, std::string& json) override {
    if (!object_.has_begun()) object_.push("{", json);
    while (state_ != State::kEnded && step(scanner, json)) {
    }
    return state_ == State::kEnded;
  }

  void close(std::string& json) override {
    if (state_ == State::kJson) object_.push(value_.closing(), json);
    if (state_ == State::kEither && !undecided_.empty()) write_undecided(json);
    ObjectReader::close(json);
  }

 private:
  enum class State : uint8_t { kBeforeKey, kString, kJson, kEither, kEnded };

  bool step(Scanner& scanner, std::string& json) {
    if (state_ == State::kBeforeKey) return read_key(scanner, json);
    if (state_ == State::kJson) return read_json(scanner, json);
    if (state_ == State::kEither) return read_either(scanner, json);
    if (!read_string(scanner, syntax_.value_end, json)) return false;
    return go(State::kBeforeKey);
  }

  bool go(State state) {
    state_ = state;
    return true;
  }

  bool begin_string(std::string_view start, std::string& json) {
    object_.push('"' + json_escaped(start), json);
    return go(State::kString);
  }

  bool read_key(Scanner& scanner, std::string& json) {
    std::string markup;  // the end of a JSON value
    const Scanner::Found found =
        scanner.read_until({&syntax_.key, &syntax_.json_key, &syntax_.footer}, markup);
    if (found.mark == nullptr) return false;
    if (found.mark == &syntax_.footer) return go(State::kEnded);
    key_ = without_control_tokens(found.name);
    object_.push((object_.expects_key() ? "\"" : ",\"") + json_escaped(key_) + "\":", json);
    value_ = {};
    undecided_.clear();

    using Kind = ArgumentTypes::Kind;
    const bool asks_schema = syntax_.json_key.empty() && types_ != nullptr;
    const Kind kind = asks_schema                  ? types_->kind(tool_, key_)
                      : found.mark == &syntax_.key ? Kind::kString
                                                   : Kind::kJson;
    if (kind == Kind::kString) return begin_string("", json);
    return go(kind == Kind::kJson ? State::kJson : State::kEither);
  }

  bool read_json(Scanner& scanner, std::string& json) {
    std::string text;
    if (!value_.has_begun()) {
      scanner.take_space();
      const Scanner::Found word = scanner.peek({&kPythonWords});
      if (word.must_wait) return false;
      value_.push(from_python(scanner.rest().substr(0, word.size)), text);
      scanner.skip(word.size);
    }
    scanner.read_json(value_, text);
    object_.push(text, json);
    if (!value_.has_ended()) return false;
    if (!value_.has_begun()) return begin_string("", json);
    object_.push(value_.closing(), json);
    return go(State::kBeforeKey);
  }

  // The value waits only while it may yet be something other than a string.
  bool read_either(Scanner& scanner, std::string& json) {
    std::string text, passed;
    const bool has_ended = scanner.read_until({&syntax_.value_end}, text).mark != nullptr;
    undecided_ += text;
    const bool is_json =
        value_.push(text, passed) == text.size() && undecided_.substr(0, 1).find_first_of("\" \t\n\r") != 0;
    const bool is_word = std::ranges::any_of(
        kPythonWords, [&](std::string_view word) { return word.starts_with(undecided_); });
    if (has_ended) {
      write_undecided(json);
      return go(State::kBeforeKey);
    }
    return !is_json && !is_word && begin_string(undecided_, json);
  }

  void write_undecided(std::string& json) {
    const std::string_view text = from_python(undecided_);
    JsonStream trial;
    std::string passed;
    trial.push(text, passed);
    const bool is_json =
        trial.is_whole() && passed == text && !text.starts_with('"') && types_->is_json(tool_, key_, text);
    object_.push(is_json ? passed : '"' + json_escaped(undecided_) + '"', json);
  }

  const CallSyntax& syntax_;
  const ArgumentTypes* types_;
  int tool_;
  State state_ = State::kBeforeKey;
  std::string key_;
  JsonStream value_;
  std::string undecided_;
};

}  // namespace

std::unique_ptr<ArgumentReader> argument_reader(const ReplyForm& form, int tool) {
  const CallSyntax& syntax = form.syntax->calls;
  if (syntax.arguments == CallSyntax::Arguments::kJson) return std::make_unique<JsonReader>();
  if (syntax.arguments == CallSyntax::Arguments::kBareKeys) return std::make_unique<BareKeyReader>(syntax);
  return std::make_unique<TaggedReader>(syntax, form.types.get(), tool);
}

}  // namespace turing
