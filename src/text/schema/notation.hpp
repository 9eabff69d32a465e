#pragma once

#include <map>
#include <memory>
#include <string>

#include "base/function_ref.hpp"
#include "text/schema/shapes.hpp"

namespace turing::schema {

struct NotationOptions {
  bool keeps_order = false;  // required properties come in the schema's order
  std::string raw_quote;     // if given, keys are bare, and strings stand raw between two of it
};

// How the values of shapes are written: as JSON, or nearly so. Make it with `std::make_shared`; the languages
// that it gives keep it alive.
class Notation : public std::enable_shared_from_this<Notation> {
 public:
  Notation(Grammar& grammar, Shapes shapes, NotationOptions options = {});

  const Shape& shape(ShapeId id) const { return shapes_[id]; }
  // `depth` counts the arrays and objects around it.
  Language value(ShapeId id, int depth = 0);
  Language value_but_strings(ShapeId id, int depth = 0);

  // An object without its braces. `member` writes one of some keys, unescaped, and its value.
  Language members(const ObjectShape& object, Language separator,
                   FunctionRef<Language(Language keys, bool is_named, ShapeId value)> member);

 private:
  Language string(const StringShape& shape);
  Language key(Language keys);
  Language array(const ArrayShape& shape, int depth);
  Language object(const ObjectShape& shape, int depth);
  Language enclosed(std::string_view open, Language inner, std::string_view close);

  Grammar& grammar_;
  Shapes shapes_;
  NotationOptions options_;
  std::map<std::pair<ShapeId, int>, Language> values_;  // by shape and depth, once asked for
  Language character_;                                  // of a JSON string, in any spelling
  Language gap_;                                        // inside brackets
  Language comma_;
};

// Those of the keys that can be written where nothing could escape them.
Language bare_keys(Grammar& grammar, Language keys);

}  // namespace turing::schema
