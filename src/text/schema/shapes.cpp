#include "text/schema/shapes.hpp"

#include <algorithm>
#include <map>
#include <nlohmann/json.hpp>
#include <set>
#include <unordered_set>

#include "text/schema/conjunction.hpp"
#include "text/schema/keywords.hpp"
#include "text/schema/negation.hpp"
#include "text/schema/pruning.hpp"

namespace turing::schema {
namespace {

using enum Language;

// A conjunction whose choices are being made, one schema after another.
struct Branch {
  enum class Stage : uint8_t { kAnyOf, kOneOf, kNot };

  Conjunction chosen;
  size_t schema = 0;  // the next choice is this schema's, at this stage
  Stage stage = Stage::kAnyOf;
};

// JSON Schema allows other keys unless told otherwise, but an author who lists some seldom wants more, and a
// model that may invent them often goes on until it is cut off.
bool lists_its_keys(const Conjunction& chosen) {
  const auto lists = [](const Schema* one) { return one->source != nullptr && !one->keys.empty(); };
  const auto speaks_of_others = [](const Schema* one) {
    return one->other_properties != nullptr || !one->patterns.empty() || one->key_schema != nullptr;
  };
  return std::ranges::any_of(chosen.schemas(), lists) &&
         std::ranges::none_of(chosen.schemas(), speaks_of_others);
}

class Shaper {
 public:
  Shaper(Grammar& grammar, const Json& schema, Rigour rigour)
      : grammar_(grammar), document_(schema), schemas_(grammar), rigour_(rigour) {}

  Shapes run(Types root_types) {
    const Schema* root = read_keywords(document_, schemas_, rigour_);
    id_of(Conjunction(grammar_).add(root).add(schemas_.of_types(root_types)));
    Shapes shapes;
    try {
      while (shapes.size() < wanted_.size()) shapes.push_back(shape_of(wanted_[shapes.size()]));
      prune(shapes, grammar_);
    } catch (const grammar::TooComplex& error) {
      if (last_choice_.empty()) fail("the schema cannot be enforced: {}", error.what());
      refuse(last_choice_, last_chooser_, error.what());
    }
    if (!shapes[kRootShape].empty()) return shapes;
    if (!first_negation_.empty())
      fail("{} cannot be enforced: no value was found that satisfies it", first_negation_);
    fail("no JSON {} satisfies the schema{}",
         root_types == kObject && first_empty_ == &document_.root() ? "object" : "value",
         first_empty_ != nullptr ? " at " + document_.path_of(*first_empty_) : "");
  }

 private:
  std::string place_of(std::string_view keyword, const Json* source) const {
    return fmt::format("'{}' at {}", keyword, source != nullptr ? document_.path_of(*source) : "#");
  }
  [[noreturn]] void refuse(std::string_view keyword, const Json* source, std::string_view why) const {
    fail("{} cannot be enforced: {}", place_of(keyword, source), why);
  }

  // It is worked out later, so a schema may refer to itself.
  ShapeId id_of(const Conjunction& conjunction) {
    std::vector<const Schema*> key = conjunction.schemas();
    std::ranges::sort(key);
    const auto [known, is_new] = ids_.emplace(std::move(key), static_cast<ShapeId>(wanted_.size()));
    if (is_new) wanted_.push_back(conjunction);
    return known->second;
  }

  Shape shape_of(const Conjunction& conjunction) {
    Shape shape;
    std::vector<Language> scalars;
    for_each_choice(conjunction, [&](const Conjunction& chosen, Types types) {
      scalars.push_back(scalars_of(chosen, types));
      if ((types & kString) != 0) add_string(chosen, shape);
      if ((types & kArray) != 0) shape.arrays.push_back(array_of(chosen));
      if ((types & kObject) != 0) shape.objects.push_back(object_of(chosen));
    });
    shape.scalars = grammar_.either(std::move(scalars));
    const Schema* own = conjunction.schemas().empty() ? nullptr : conjunction.schemas().front();
    if (!shape.empty() || own == nullptr || own->source == nullptr) return shape;
    if (first_empty_ == nullptr) first_empty_ = own->source;
    // A part that contradicts itself is a slip, and must not cost a loose tool its argument.
    const bool is_slip =
        rigour_ != Rigour::kRefuse && Conjunction(grammar_).add(own).schemas() == conjunction.schemas();
    return is_slip ? shape_of(Conjunction(grammar_)) : shape;
  }

  // Calls `take` for each way to settle all `any_of`, `one_of` and `negated`.
  template <class Take>
  void for_each_choice(const Conjunction& conjunction, const Take& take) {
    std::vector<Branch> open{{conjunction}};
    while (!open.empty()) {
      Branch branch = std::move(open.back());
      open.pop_back();
      const Types types = branch.chosen.possible_types();
      if (types == 0) continue;
      const std::optional<std::vector<const Schema*>> options = next_choice(branch);
      if (!options) {
        take(branch.chosen, types);
        continue;
      }
      for (auto option = options->rbegin(); option != options->rend(); ++option)
        open.push_back({branch.chosen.with(*option), branch.schema, branch.stage});
    }
  }

  // Absent once there is none.
  std::optional<std::vector<const Schema*>> next_choice(Branch& branch) {
    using enum Branch::Stage;
    while (branch.schema < branch.chosen.schemas().size()) {
      const Schema& schema = *branch.chosen.schemas()[branch.schema];
      const Branch::Stage stage = branch.stage;
      branch.stage = stage == kAnyOf ? kOneOf : stage == kOneOf ? kNot : kAnyOf;
      if (stage == kNot) ++branch.schema;
      if (stage == kAnyOf && !schema.any_of.empty()) return note_choice("anyOf", schema), schema.any_of;
      if (stage == kOneOf && !schema.one_of.empty())
        return note_choice("oneOf", schema), exclusive(schema.one_of, branch.chosen);
      if (stage == kNot && schema.negated != nullptr)
        return note_choice("not", schema), avoiding(*schema.negated, branch.chosen);
    }
    return std::nullopt;
  }

  void note_choice(std::string_view keyword, const Schema& schema) {
    if (schema.source == nullptr) return;
    last_choice_ = keyword;
    last_chooser_ = schema.source;
    if (first_negation_.empty() && keyword != "anyOf") first_negation_ = place_of(keyword, schema.source);
  }

  std::vector<const Schema*> exclusive(const std::vector<const Schema*>& options,
                                       const Conjunction& context) {
    std::vector<const Schema*> alone;
    for (size_t own = 0; own < options.size(); ++own) {
      const Conjunction chosen = context.with(options[own]);
      Schema only{.all_of = {options[own]}};
      for (size_t other = 0; other < options.size(); ++other) {
        if (other != own && chosen.with(options[other]).possible_types() != 0)
          only.all_of.push_back(schemas_.negation_of(options[other]));
      }
      alone.push_back(only.all_of.size() == 1 ? options[own] : schemas_.add(std::move(only)));
    }
    return alone;
  }

  // Values of a type that could never satisfy `unwanted` stay as they are.
  std::vector<const Schema*> avoiding(const Schema& unwanted, const Conjunction& context) {
    const Types shared = context.with(&unwanted).possible_types();
    std::vector<const Schema*> options{schemas_.of_types(~shared)};
    if (shared == 0) return options;
    for (const Schema* way : ways_to_break(unwanted, context, schemas_))
      options.push_back(schemas_.add({.types = shared, .all_of = {way}}));
    return options;
  }

  Language scalars_of(const Conjunction& chosen, Types types) {
    std::vector<Language> options;
    for (const auto& [type, word] : {std::pair{kNull, "null"}, {kTrue, "true"}, {kFalse, "false"}}) {
      if ((types & type) != 0) options.push_back(grammar_.literal(word));
    }
    if ((types & kInteger) != 0) {
      for (const NumberRange& range : chosen.numbers())
        options.push_back(numerals(grammar_, range, (types & kFraction) == 0));
    }
    return grammar_.either(std::move(options));
  }

  void add_string(const Conjunction& chosen, Shape& shape) {
    const StringShape string{chosen.text(), chosen.count(&Schema::length)};
    if (grammar_.sized(string.text, string.length) != kNothing) shape.strings.push_back(string);
  }

  ArrayShape array_of(const Conjunction& chosen) {
    size_t positions = 0;
    for (const Schema* schema : chosen.schemas()) positions = std::max(positions, schema->first_items.size());
    const Conjunction others = chosen.item(positions);
    ArrayShape array{.others = id_of(others), .count = chosen.count(&Schema::items)};
    for (size_t index = 0; index < positions; ++index) array.first.push_back(id_of(chosen.item(index)));

    const auto unique = std::ranges::find_if(chosen.schemas(), &Schema::unique);
    if (unique == chosen.schemas().end() || array.count.most <= 1) return array;
    const auto listed = std::ranges::find_if(others.schemas(), &Schema::enumeration);
    if (positions == 0 && listed != others.schemas().end()) {
      array.distinct = distinct_values(others, *(*listed)->enumeration);
    } else if (rigour_ == Rigour::kRefuse) {
      refuse("uniqueItems", (*unique)->source,
             "its items must come from an 'enum'; otherwise use a list instead of a set");
    }
    return array;
  }

  std::vector<ShapeId> distinct_values(const Conjunction& items, const Json& enumeration) {
    std::vector<ShapeId>& shapes = distinct_[{items.schemas(), &enumeration}];
    if (!shapes.empty()) return shapes;
    std::set<nlohmann::json> seen;  // which finds 1 equal to 1.0, and ignores the order of keys
    for (const Json& value : enumeration) {
      if (seen.emplace(value).second) shapes.push_back(id_of(items.with(schemas_.one_of_values({&value}))));
    }
    return shapes;
  }

  ObjectShape object_of(const Conjunction& chosen) {
    ObjectShape object{.count = chosen.count(&Schema::members)};
    std::unordered_set<std::string_view> required;
    for (const Schema* schema : chosen.schemas())
      required.insert(schema->required.begin(), schema->required.end());

    Conjunction key_rules(grammar_);
    for (const Schema* schema : chosen.schemas()) key_rules.add(schema->key_schema);
    const Language allowed = allowed_keys(key_rules);
    std::vector<Language> named;
    for (const std::string_view key : with_listed_keys(chosen, key_rules).keys()) {
      Conjunction value = chosen.property(key);
      if (allowed != grammar_.any_text() && !grammar_.holds(allowed, key)) value.add(schemas_.of_types(0));
      object.properties.push_back({std::string(key), id_of(value), required.contains(key)});
      named.push_back(grammar_.literal(key));
    }
    if (lists_its_keys(chosen) && object.count.least <= object.most_distinct()) return object;
    add_others(chosen, allowed, grammar_.either(std::move(named)), object);

    if (object.count.least <= object.most_distinct() || object.others.empty()) return object;
    const Schema* cause =
        std::ranges::max(chosen.schemas(), {}, [](const Schema* one) { return one->members.least; });
    if (rigour_ != Rigour::kRefuse) {
      object.count.least = object.most_distinct();
    } else if (cause->source != nullptr) {
      refuse("minProperties", cause->source, "it needs several keys that the schema does not name");
    }
    return object;
  }

  // Keys that `propertyNames` lists are named as well, so that none comes twice.
  Conjunction with_listed_keys(const Conjunction& chosen, const Conjunction& key_rules) {
    const auto listed = std::ranges::find_if(key_rules.schemas(), &Schema::enumeration);
    if (listed == key_rules.schemas().end()) return chosen;
    Schema names;
    for (const Json& key : *(*listed)->enumeration) {
      if (key.is_string()) names.keys.emplace_back(key.get_ref<const std::string&>());
    }
    return chosen.with(schemas_.add(std::move(names)));
  }

  Language allowed_keys(Conjunction keys) {
    if (keys.schemas().empty()) return grammar_.any_text();
    std::vector<Language> texts;
    for_each_choice(keys.add(schemas_.of_types(kString)), [&](const Conjunction& one, Types) {
      texts.push_back(grammar_.sized(one.text(), one.count(&Schema::length)));
    });
    return grammar_.either(std::move(texts));
  }

  // Divides the keys that are not named by the patterns that they match.
  void add_others(const Conjunction& chosen, Language allowed, Language named, ObjectShape& object) {
    struct Part {
      Language keys;
      Conjunction value;
      bool is_matched = false;  // by a pattern of the schema in hand
    };
    std::vector<Part> parts{{allowed, Conjunction(grammar_)}};
    for (const Schema* schema : chosen.schemas()) {
      for (const Schema::Pattern& pattern : schema->patterns) {
        for (const Part& part : std::exchange(parts, {})) {
          parts.push_back({grammar_.both(part.keys, pattern.keys), part.value.with(pattern.values), true});
          parts.push_back(
              {grammar_.both(part.keys, grammar_.complement(pattern.keys)), part.value, part.is_matched});
        }
        std::erase_if(parts, [](const Part& part) { return part.keys == kNothing; });
      }
      for (Part& part : parts) {
        if (!std::exchange(part.is_matched, false)) part.value.add(schema->other_properties);
      }
    }
    for (const Part& part : parts) {
      if (part.value.types() == 0) continue;
      const Language keys = part.keys == grammar_.any_text()
                                ? grammar_.except(part.keys, named)
                                : grammar_.both(part.keys, grammar_.complement(named));
      if (keys != kNothing) object.others.push_back({keys, id_of(part.value)});
    }
  }

  Grammar& grammar_;
  Document document_;
  Schemas schemas_;
  Rigour rigour_;
  std::map<std::vector<const Schema*>, ShapeId> ids_;
  std::deque<Conjunction> wanted_;  // by `ShapeId`
  std::map<std::pair<std::vector<const Schema*>, const Json*>, std::vector<ShapeId>> distinct_;

  // For errors.
  std::string_view last_choice_;
  const Json* last_chooser_ = nullptr;
  std::string first_negation_;
  const Json* first_empty_ = nullptr;
};

}  // namespace

Shapes shapes_of(Grammar& grammar, const Json& schema, Rigour rigour, Types root_types) {
  return Shaper(grammar, schema, rigour).run(root_types);
}

}  // namespace turing::schema
