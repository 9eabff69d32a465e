#include "text/schema/conjunction.hpp"

#include <algorithm>
#include <unordered_set>

namespace turing::schema {

Conjunction& Conjunction::add(const Schema* schema) {
  grammar_->spend(1 + std::ssize(schemas_) / 4);
  if (schema == nullptr || std::ranges::count(schemas_, schema) > 0) return *this;
  schemas_.push_back(schema);
  for (const Schema* part : schema->all_of) add(part);
  return *this;
}

Types Conjunction::types() const {
  Types types = kAnyType;
  for (const Schema* schema : schemas_) types &= schema->types;
  return types;
}

Count Conjunction::count(Count Schema::*of) const {
  Count count;
  for (const Schema* schema : schemas_) count = count.within(schema->*of);
  return count;
}

std::vector<NumberRange> Conjunction::numbers() const {
  std::vector<NumberRange> ranges(1);
  for (const Schema* schema : schemas_) {
    if (!schema->numbers) continue;
    grammar_->spend(std::ssize(ranges) * std::ssize(*schema->numbers) / 4);
    ranges = intersect(ranges, *schema->numbers);
  }
  return ranges;
}

Language Conjunction::text() const {
  std::optional<Language> text;
  for (const Schema* schema : schemas_) {
    if (schema->text) text = text ? grammar_->both(*text, *schema->text) : schema->text;
  }
  return text.value_or(grammar_->any_text());
}

Conjunction Conjunction::item(size_t index) const {
  Conjunction item(*grammar_);
  for (const Schema* schema : schemas_)
    item.add(index < schema->first_items.size() ? schema->first_items[index] : schema->other_items);
  return item;
}

Conjunction Conjunction::property(std::string_view key) const {
  Conjunction value(*grammar_);
  for (const Schema* schema : schemas_) {
    for (const Schema* part : schema->applying_to(key, *grammar_)) value.add(part);
  }
  return value;
}

std::vector<std::string_view> Conjunction::keys() const {
  std::vector<std::string_view> keys;
  std::unordered_set<std::string_view> seen;
  for (const auto list : {&Schema::keys, &Schema::required}) {
    for (const Schema* schema : schemas_) {
      for (const std::string_view key : schema->*list) {
        grammar_->spend(1 + std::ssize(key) / 32);
        if (seen.insert(key).second) keys.push_back(key);
      }
    }
  }
  return keys;
}

bool Conjunction::can_be_object(int depth) const {
  return std::ranges::all_of(schemas_, [&](const Schema* schema) {
    return std::ranges::all_of(
        schema->required, [&](std::string_view key) { return property(key).possible_types(depth) != 0; });
  });
}

Types Conjunction::possible_types(int depth) const {
  Types possible = types();
  const auto check = [&](Types type, const auto& is_possible) {
    if ((possible & type) != 0 && !is_possible()) possible &= ~type;
  };
  check(kNumber, [&] { return !numbers().empty(); });
  check(kString, [&] {
    Conjunction exact = *this;
    std::erase_if(exact.schemas_, std::mem_fn(&Schema::is_text_partial));
    return grammar_->sized(exact.text(), count(&Schema::length)) != Language::kNothing;
  });
  check(kArray, [&] {
    const Count items = count(&Schema::items);
    return items.is_possible() && (items.least == 0 || depth == 0 || item(0).possible_types(depth - 1) != 0);
  });
  check(kObject,
        [&] { return count(&Schema::members).is_possible() && (depth == 0 || can_be_object(depth - 1)); });
  return possible;
}

}  // namespace turing::schema
