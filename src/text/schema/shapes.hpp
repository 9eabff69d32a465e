#pragma once

#include <string>
#include <vector>

#include "text/schema/schema.hpp"

// A schema with its logic worked out: all that is left is a choice among plain forms.
namespace turing::schema {

// An index into `Shapes`.
using ShapeId = int;
inline constexpr ShapeId kRootShape = 0;

struct StringShape {
  Language text;
  Count length;

  bool operator==(const StringShape&) const = default;
};

struct ArrayShape {
  std::vector<ShapeId> first;
  ShapeId others;
  Count count;
  std::vector<ShapeId> distinct;  // if there are any, the items are some of these, each once
};

struct ObjectShape {
  struct Property {
    std::string key;
    ShapeId value;
    bool required;
  };
  struct Others {
    Language keys;  // none of them a property's
    ShapeId value;
  };

  std::vector<Property> properties;
  std::vector<Others> others;
  Count count;

  // A model may repeat a key of its own, so only one of those is sure to count.
  int most_distinct() const { return static_cast<int>(properties.size()) + (others.empty() ? 0 : 1); }
};

// Each of its strings, arrays and objects has a value, and so has every shape that they refer to, except for
// the `others` of an array that can have none.
struct Shape {
  Language scalars = Language::kNothing;  // the JSON of null, booleans and numbers
  std::vector<StringShape> strings;
  std::vector<ArrayShape> arrays;
  std::vector<ObjectShape> objects;

  bool empty() const {
    return scalars == Language::kNothing && strings.empty() && arrays.empty() && objects.empty();
  }
};

using Shapes = std::vector<Shape>;

// Every value of the root's shape is valid. Fails when there is none, or when the grammar's allowance runs
// out.
Shapes shapes_of(Grammar& grammar, const Json& schema, Rigour rigour, Types root_types = kAnyType);

}  // namespace turing::schema
