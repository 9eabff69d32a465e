#include "text/schema/negation.hpp"

#include <algorithm>
#include <unordered_set>

namespace turing::schema {
namespace {

class Breaker {
 public:
  Breaker(const Schema& schema, Schemas& schemas)
      : schema_(schema), schemas_(schemas), grammar_(schemas.grammar()) {}

  std::vector<const Schema*> ways(const Conjunction& context) {
    if (schema_.types != kAnyType) ways_.push_back(schemas_.of_types(~schema_.types));
    if (schema_.numbers) add({.types = kNumber, .numbers = gaps_of(*schema_.numbers)});
    if (schema_.text && !schema_.is_text_partial)
      add({.types = kString, .text = grammar_.both(grammar_.any_text(), grammar_.complement(*schema_.text))});
    break_count(kString, &Schema::length);
    break_array();
    break_object(context);
    break_logic();
    return std::move(ways_);
  }

 private:
  // A type that the schema excludes is already one way.
  void add(Schema way) {
    way.types &= schema_.types;
    if (way.types != 0) ways_.push_back(schemas_.add(std::move(way)));
  }

  void break_count(Types type, Count Schema::*of) {
    const auto [least, most] = schema_.*of;
    for (const Count outside :
         {Count{0, least - 1}, most == grammar::kUnbounded ? Count{1, 0} : Count{most + 1}}) {
      Schema way{.types = type};
      way.*of = outside;
      if (outside.is_possible()) add(std::move(way));
    }
  }

  void break_array() {
    break_count(kArray, &Schema::items);
    std::vector<const Schema*> items = schema_.first_items;
    if (schema_.other_items != nullptr) items.push_back(schema_.other_items);
    for (size_t index = 0; index < items.size(); ++index) {
      grammar_.spend(static_cast<int64_t>(index));
      Schema way{.types = kArray, .first_items{index, nullptr}, .items = {static_cast<int>(index) + 1}};
      way.first_items.push_back(schemas_.negation_of(items[index]));
      add(std::move(way));
    }
  }

  void break_object(const Conjunction& context) {
    const auto add_with = [&](std::string_view key, const Schema* value, bool is_there) {
      Schema way{.types = kObject};
      way.add_property(key, value);
      if (is_there) way.required = {key};
      add(std::move(way));
    };
    // Ways multiply from one negation to the next, so where one loses next to nothing, it is the only one:
    // to leave out a key that nothing else wants, or to write one on whose value the two cannot agree.
    std::vector<std::string_view> keys = context.keys();
    const std::unordered_set<std::string_view> known(keys.begin(), keys.end());
    for (const std::string_view key : schema_.required) {
      if (!known.contains(key)) return add_with(key, schemas_.of_types(0), false);
    }
    for (const std::string_view key : schema_.required) add_with(key, schemas_.of_types(0), false);
    for (const std::string_view key : schema_.keys) {
      if (!known.contains(key)) {
        keys.push_back(key);
      } else if (const Conjunction own = context.property(key);
                 own.possible_types() != 0 && own.with(schema_.properties.at(key)).possible_types() == 0) {
        return add_with(key, schemas_.negation_of(schema_.properties.at(key)), true);
      }
    }
    break_count(kObject, &Schema::members);
    for (const std::string_view key : keys) {
      for (const Schema* value : schema_.applying_to(key, grammar_))
        add_with(key, schemas_.negation_of(value), true);
    }
  }

  void break_logic() {
    if (schema_.negated != nullptr) ways_.push_back(schema_.negated);
    for (const Schema* part : schema_.all_of) ways_.push_back(schemas_.negation_of(part));
    for (const auto* options : {&schema_.any_of, &schema_.one_of}) {
      Schema none;
      for (const Schema* option : *options) none.all_of.push_back(schemas_.negation_of(option));
      if (!options->empty()) add(std::move(none));
    }
    for (size_t one = 0; one < schema_.one_of.size(); ++one) {
      for (size_t other = 0; other < one; ++other)
        add({.all_of = {schema_.one_of[one], schema_.one_of[other]}});
    }
  }

  const Schema& schema_;
  Schemas& schemas_;
  Grammar& grammar_;
  std::vector<const Schema*> ways_;
};

}  // namespace

std::vector<const Schema*> ways_to_break(const Schema& schema, const Conjunction& context, Schemas& schemas) {
  return Breaker(schema, schemas).ways(context);
}

}  // namespace turing::schema
