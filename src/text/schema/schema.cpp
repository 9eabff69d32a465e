#include "text/schema/schema.hpp"

#include <nlohmann/json.hpp>

namespace turing::schema {

long double number_of(const Json& number) {
  if (number.is_number_float()) return number.get<double>();
  if (number.is_number_unsigned()) return static_cast<long double>(number.get<uint64_t>());
  return static_cast<long double>(number.get<int64_t>());
}

std::vector<const Schema*> Schema::applying_to(std::string_view key, Grammar& grammar) const {
  std::vector<const Schema*> found;
  if (const auto named = properties.find(key); named != properties.end()) found.push_back(named->second);
  grammar.spend(1 + std::ssize(patterns) + std::ssize(key) / 32);
  for (const Pattern& pattern : patterns) {
    if (grammar.holds(pattern.keys, key)) found.push_back(pattern.values);
  }
  if (found.empty() && other_properties != nullptr) found.push_back(other_properties);
  return found;
}

Schema* Schemas::add(Schema schema) {
  grammar_.spend(8);
  return &all_.emplace_back(std::move(schema));
}

const Schema* Schemas::of_types(Types types) {
  const Schema*& known = by_types_[types];
  if (known == nullptr) known = add({.types = types});
  return known;
}

const Schema* Schemas::negation_of(const Schema* schema) {
  if (const auto known = negations_.find(schema); known != negations_.end()) return known->second;
  const Schema* negation = add({.negated = schema});
  negations_.insert({{schema, negation}, {negation, schema}});
  return negation;
}

const Schema* Schemas::one_of_values(const std::vector<const Json*>& values) {
  Schema scalars{.types = 0, .numbers = std::vector<NumberRange>()};
  std::vector<Language> texts;
  std::vector<const Schema*> options;
  for (const Json* value : values) {
    if (value->is_structured()) {
      options.push_back(equal_to(*value));
    } else if (value->is_string()) {
      scalars.types |= kString;
      texts.push_back(grammar_.literal(value->get_ref<const std::string&>()));
    } else if (value->is_number()) {
      scalars.types |= value->is_number_float() ? kNumber : kInteger;
      scalars.numbers->push_back({number_of(*value), number_of(*value)});
    } else {
      scalars.types |= value->is_null() ? kNull : value->get<bool>() ? kTrue : kFalse;
    }
  }
  scalars.text = grammar_.either(std::move(texts));
  options.push_back(add(std::move(scalars)));
  return options.size() == 1 ? options.front() : add({.any_of = options});
}

const Schema* Schemas::equal_to(const Json& container) {
  Schema schema{.types = container.is_array() ? kArray : kObject};
  const auto size = static_cast<int>(container.size());
  (container.is_array() ? schema.items : schema.members) = {size, size};
  for (auto member = container.begin(); member != container.end(); ++member) {
    const Schema* value = one_of_values({&*member});
    if (container.is_array()) {
      schema.first_items.push_back(value);
    } else {
      schema.add_property(member.key(), value);
      schema.required.emplace_back(member.key());
    }
  }
  return add(std::move(schema));
}

}  // namespace turing::schema
