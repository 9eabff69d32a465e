#pragma once

#include <cstdint>
#include <deque>
#include <optional>
#include <string_view>
#include <unordered_map>
#include <utility>
#include <vector>

#include "base/json.hpp"
#include "text/grammar/grammar.hpp"
#include "text/schema/numbers.hpp"

namespace turing::schema {

using grammar::Count;
using grammar::Grammar;
using grammar::Language;

// A set of these bits.
using Types = uint8_t;
inline constexpr Types kNull = 1, kTrue = 2, kFalse = 4, kInteger = 8, kFraction = 16, kString = 32,
                       kArray = 64, kObject = 128;
inline constexpr Types kNumber = kInteger | kFraction, kAnyType = 255;

// What to do with a keyword that is invalid or cannot be enforced.
enum class Rigour : uint8_t {
  kRefuse,
  kSkip,           // and `oneOf` is read as `anyOf`
  kSkipNegations,  // and `not` and `if` are skipped too
};

// One schema, with every draft's keywords reduced to these. As in JSON Schema, a rule for one type says
// nothing of the others.
struct Schema {
  struct Pattern {
    Language keys;
    const Schema* values;
  };

  const Json* source = nullptr;  // null for one that was derived
  Types types = kAnyType;
  const Json* enumeration = nullptr;  // also expressed by the other fields

  std::optional<std::vector<NumberRange>> numbers;

  std::optional<Language> text;
  bool is_text_partial = false;  // it holds only some of the strings that are valid
  Count length;

  std::vector<const Schema*> first_items;
  const Schema* other_items = nullptr;
  Count items;
  bool unique = false;

  std::vector<std::string_view> keys;  // of `properties`, in order
  std::unordered_map<std::string_view, const Schema*> properties;
  std::vector<Pattern> patterns;
  const Schema* other_properties = nullptr;
  const Schema* key_schema = nullptr;
  std::vector<std::string_view> required;
  Count members;

  std::vector<const Schema*> all_of;
  std::vector<const Schema*> any_of;
  std::vector<const Schema*> one_of;
  const Schema* negated = nullptr;

  void add_property(std::string_view key, const Schema* value) {
    if (properties.emplace(key, value).second) keys.push_back(key);
  }
  // What the value under `key` must satisfy.
  std::vector<const Schema*> applying_to(std::string_view key, Grammar& grammar) const;
};

// Owns schemas, which borrow their document.
class Schemas {
 public:
  explicit Schemas(Grammar& grammar) : grammar_(grammar) {}

  Grammar& grammar() const { return grammar_; }
  Schema* add(Schema schema = {});
  const Schema* of_types(Types types);
  const Schema* negation_of(const Schema* schema);
  const Schema* one_of_values(const std::vector<const Json*>& values);

 private:
  const Schema* equal_to(const Json& container);

  Grammar& grammar_;
  std::deque<Schema> all_;
  // A recursive schema ends only because these are made once.
  std::unordered_map<Types, const Schema*> by_types_;
  std::unordered_map<const Schema*, const Schema*> negations_;
};

long double number_of(const Json& number);

}  // namespace turing::schema
