#pragma once

#include "text/schema/schema.hpp"

namespace turing::schema {

// Schemas that all apply to one value, each once, with whatever their `all_of` adds.
class Conjunction {
 public:
  explicit Conjunction(Grammar& grammar) : grammar_(&grammar) {}

  // Does nothing with null.
  Conjunction& add(const Schema* schema);
  Conjunction with(const Schema* schema) const { return Conjunction(*this).add(schema); }
  const std::vector<const Schema*>& schemas() const { return schemas_; }

  // These leave `any_of`, `one_of` and `negated` aside.
  Types types() const;
  Count count(Count Schema::*of) const;
  std::vector<NumberRange> numbers() const;
  Language text() const;
  Conjunction item(size_t index) const;
  Conjunction property(std::string_view key) const;
  // That they describe or require.
  std::vector<std::string_view> keys() const;

  // No value of another type can satisfy them all. It looks only a little way in.
  Types possible_types(int depth = 3) const;

 private:
  bool can_be_object(int depth) const;

  Grammar* grammar_;
  std::vector<const Schema*> schemas_;
};

}  // namespace turing::schema
