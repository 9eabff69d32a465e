#include "text/schema/keywords.hpp"

#include <algorithm>
#include <cmath>
#include <map>
#include <nlohmann/json.hpp>
#include <set>

#include "base/function_ref.hpp"
#include "text/grammar/regex.hpp"
#include "text/schema/formats.hpp"
#include "text/tokenizer/utf8.hpp"

namespace turing::schema {
namespace {

constexpr int kMaxReferenceDepth = 100;

constexpr std::pair<std::string_view, Types> kTypeNames[] = {
    {"null", kNull},     {"boolean", kTrue | kFalse}, {"integer", kInteger}, {"number", kNumber},
    {"string", kString}, {"array", kArray},           {"object", kObject}};

// They constrain a value, unless they are `true` or `{}`. A keyword that no draft defines only describes it.
constexpr const char* kUnenforced[] = {"unevaluatedItems", "unevaluatedProperties", "$dynamicRef",
                                       "$recursiveRef"};

void require(bool holds, std::string_view what) {
  if (!holds) fail("it must be {}", what);
}

std::string_view string_in(const Json& value) {
  require(value.is_string(), "a string");
  return value.get_ref<const std::string&>();
}

long double number_in(const Json& value) {
  require(value.is_number(), "a number");
  return number_of(value);
}

int count_in(const Json& value) {
  const long double count = number_in(value);
  require(count >= 0 && count == std::floor(count), "a whole number, at least 0");
  return static_cast<int>(std::min<long double>(count, grammar::kUnbounded - 1));
}

std::vector<std::string_view> strings_in(const Json& value) {
  require(value.is_array() && std::ranges::all_of(value, &Json::is_string), "a list of strings");
  std::vector<std::string_view> strings;
  for (const Json& one : value) strings.push_back(string_in(one));
  return strings;
}

Types types_in(const Json& value) {
  Types types = 0;
  for (const std::string_view name : value.is_array() ? strings_in(value) : std::vector{string_in(value)}) {
    const auto* known = std::ranges::find(kTypeNames, name, [](const auto& entry) { return entry.first; });
    if (known == std::end(kTypeNames)) fail("{} is no JSON type", tokenizer::excerpt(name));
    types |= known->second;
  }
  return types;
}

// An enumeration with titles, whose options need not be compared pair by pair.
bool are_distinct_constants(const Json& options) {
  std::set<nlohmann::json> seen;
  return std::ranges::all_of(options, [&](const Json& option) {
    return option.contains("const") && !option.contains("$ref") && seen.emplace(option["const"]).second;
  });
}

// An example, or an API's wrapper around a schema, would pass for a schema that allows any JSON.
void refuse_unless_described(const Json& root) {
  constexpr std::string_view kDescriptions[] = {"$schema",     "$id",     "$comment", "title",
                                                "description", "default", "examples"};
  for (const auto& member : root.items()) {
    if (root.is_object() && std::ranges::count(kDescriptions, member.key()) == 0)
      fail("it is no JSON Schema: it has {}, but no keyword such as 'type' or 'properties'",
           tokenizer::excerpt(member.key()));
  }
}

class Reader {
 public:
  Reader(Document& document, Schemas& schemas, Rigour rigour)
      : document_(document), schemas_(schemas), grammar_(schemas.grammar()), rigour_(rigour) {}

  const Schema* root() {
    if (!document_.root().is_object() && !document_.root().is_boolean()) fail("the schema must be an object");
    const Schema* root = schema_of(document_.root());
    for (size_t index = 0; index < met_.size(); ++index) read(*met_[index]);
    if (rigour_ == Rigour::kRefuse && !has_keyword_) refuse_unless_described(document_.root());
    for (const Schema* schema : met_) height_of(*schema, 0);
    return root;
  }

 private:
  // It is read later, so that a long chain of references needs no deep recursion.
  const Schema* schema_of(const Json& value) {
    if (value.is_boolean()) return schemas_.of_types(value.get<bool>() ? kAnyType : 0);
    if (!value.is_object() && rigour_ != Rigour::kRefuse) return schemas_.of_types(kAnyType);
    if (!value.is_object()) fail("{} is no schema", document_.path_of(value));
    Schema*& known = by_source_[&value];
    if (known == nullptr) known = met_.emplace_back(schemas_.add({.source = &value}));
    return known;
  }

  std::vector<const Schema*> schemas_in(const Json& value) {
    require(value.is_array() && !value.empty(), "a list of schemas");
    std::vector<const Schema*> list;
    for (const Json& one : value) list.push_back(schema_of(one));
    return list;
  }

  // If the schema being read has the keyword.
  void on(const char* keyword, FunctionRef<void(const Json& value)> apply) {
    const Json& source = *own_->source;
    const auto found = source.find(keyword);
    if (found == source.end()) return;
    has_keyword_ = true;
    try {
      apply(*found);
    } catch (const Error& error) {
      if (rigour_ != Rigour::kRefuse && grammar_.steps_left() >= 0) return;
      fail("'{}' at {} cannot be enforced: {}", keyword, document_.path_of(source), error.what());
    }
  }

  void on_each(const char* keyword, FunctionRef<void(const std::string& key, const Json& value)> apply) {
    on(keyword, [&](const Json& object) {
      require(object.is_object(), "an object");
      for (auto member = object.begin(); member != object.end(); ++member) apply(member.key(), *member);
    });
  }

  void on_counts(const char* least, const char* most, Count& count) {
    on(least, [&](const Json& value) { count.least = count_in(value); });
    on(most, [&](const Json& value) { count.most = count_in(value); });
  }

  void also(Schema more) { own_->all_of.push_back(schemas_.add(std::move(more))); }

  void read(Schema& schema) {
    own_ = &schema;
    on("$ref", [&](const Json& value) {
      const Json* target = document_.resolve(*schema.source, string_in(value));
      if (target == nullptr) fail("{} is not in this schema", tokenizer::excerpt(string_in(value)));
      schema.all_of.push_back(schema_of(*target));
    });
    if (!schema.all_of.empty() && document_.is_before_2019()) return;  // which ignore what stands beside it
    on("type", [&](const Json& value) { schema.types = types_in(value); });
    read_values();
    read_number();
    read_string();
    read_array();
    read_object();
    read_logic();
    const auto refuse = [](const Json&) { fail("it is not supported"); };
    on("contains", refuse);
    for (const char* keyword : kUnenforced) {
      on(keyword, [&](const Json& value) {
        if (value != true && value != Json::object()) refuse(value);
      });
    }
  }

  void read_values() {
    on("const", [&](const Json& value) { own_->all_of.push_back(schemas_.one_of_values({&value})); });
    on("enum", [&](const Json& list) {
      require(list.is_array(), "a list");
      std::vector<const Json*> values;
      for (const Json& value : list) values.push_back(&value);
      own_->all_of.push_back(schemas_.one_of_values(values));
      own_->enumeration = &list;
    });
  }

  void read_number() {
    NumberRange range;
    on("minimum", [&](const Json& value) { range.least = number_in(value); });
    on("maximum", [&](const Json& value) { range.most = number_in(value); });
    // In draft 4 these are booleans.
    on("exclusiveMinimum", [&](const Json& value) {
      if (value != false)
        range.least = std::max(range.least, above(value == true ? range.least : number_in(value)));
    });
    on("exclusiveMaximum", [&](const Json& value) {
      if (value != false)
        range.most = std::min(range.most, below(value == true ? range.most : number_in(value)));
    });
    on("multipleOf", [&](const Json& value) {
      const std::optional<Fixed> step = step_of(number_in(value));
      require(step.has_value(), "above 0, with at most 17 decimals");
      range.step = step.value_or(1);
    });
    if (range != NumberRange()) own_->numbers = {range};
  }

  void read_string() {
    on_counts("minLength", "maxLength", own_->length);
    on("pattern", [&](const Json& value) { own_->text = with_match(grammar_, string_in(value)); });
    on("format", [&](const Json& value) {
      const auto regex = format_regex(string_in(value));
      if (!regex) return;
      Language& format = formats_[*regex];
      if (format == Language::kNothing) format = matching(grammar_, *regex);
      also({.text = format, .is_text_partial = true});
    });
  }

  void read_array() {
    on_counts("minItems", "maxItems", own_->items);
    const auto read_first = [&](const Json& value) {
      if (value != Json::array()) own_->first_items = schemas_in(value);
    };
    const auto read_others = [&](const Json& value) { own_->other_items = schema_of(value); };
    on("prefixItems", [&](const Json& value) {
      // There it exempts nothing from `items`.
      document_.is_before_2019() ? also({.first_items = schemas_in(value)}) : read_first(value);
    });
    on("items", [&](const Json& value) {
      if (!value.is_array()) return read_others(value);
      read_first(value);
      on("additionalItems", read_others);
    });
    on("uniqueItems", [&](const Json& value) {
      require(value.is_boolean(), "a boolean");
      own_->unique = value.get<bool>();
    });
  }

  void read_object() {
    on_counts("minProperties", "maxProperties", own_->members);
    on("required", [&](const Json& value) { own_->required = strings_in(value); });
    on_each("properties",
            [&](const std::string& key, const Json& value) { own_->add_property(key, schema_of(value)); });
    on_each("patternProperties", [&](const std::string& key, const Json& value) {
      own_->patterns.push_back({with_match(grammar_, key), schema_of(value)});
    });
    on("additionalProperties", [&](const Json& value) { own_->other_properties = schema_of(value); });
    on("propertyNames", [&](const Json& value) { own_->key_schema = schema_of(value); });
    for (const char* keyword : {"dependencies", "dependentRequired", "dependentSchemas"}) {
      on_each(keyword, [&](const std::string& key, const Json& value) {
        Schema* absent = schemas_.add();
        absent->add_property(key, schemas_.of_types(0));
        const Schema* needs =
            value.is_array() ? schemas_.add({.required = strings_in(value)}) : schema_of(value);
        also({.any_of = {absent, schemas_.add({.types = kObject, .required = {key}, .all_of = {needs}})}});
      });
    }
  }

  void read_logic() {
    on("allOf",
       [&](const Json& value) { std::ranges::copy(schemas_in(value), std::back_inserter(own_->all_of)); });
    on("anyOf", [&](const Json& value) { own_->any_of = schemas_in(value); });
    // Loose schemas often say `oneOf` of options that overlap, and mean `anyOf`.
    on("oneOf", [&](const Json& value) {
      if (rigour_ != Rigour::kRefuse || are_distinct_constants(value))
        return also({.any_of = schemas_in(value)});
      own_->one_of = schemas_in(value);
    });
    if (rigour_ == Rigour::kSkipNegations) return;
    on("not", [&](const Json& value) { own_->negated = schema_of(value); });
    on("if", [&](const Json& condition) {
      Schema* holds = schemas_.add({.all_of = {schema_of(condition)}});
      Schema* fails = schemas_.add({.negated = schema_of(condition)});
      on("then", [&](const Json& value) { holds->all_of.push_back(schema_of(value)); });
      on("else", [&](const Json& value) { fails->all_of.push_back(schema_of(value)); });
      also({.any_of = {holds, fails}});
    });
  }

  // Of the schemas that apply to the same value. A circle among them would never come to a value.
  int height_of(const Schema& schema, int depth, const Json* place = nullptr) {
    constexpr int kUnderWay = -1;
    if (schema.source != nullptr) place = schema.source;
    const auto [known, is_new] = heights_.emplace(&schema, kUnderWay);
    if (!is_new && known->second == kUnderWay)
      fail("'$ref' leads in a circle at {}, without ever reaching a value", document_.path_of(*place));
    int& height = known->second;
    if (is_new && depth <= kMaxReferenceDepth) {
      int below = schema.negated != nullptr ? height_of(*schema.negated, depth + 1, place) : 0;
      for (const auto* list : {&schema.all_of, &schema.any_of, &schema.one_of}) {
        for (const Schema* part : *list) below = std::max(below, height_of(*part, depth + 1, place));
      }
      height = below + 1;
    }
    if (height == kUnderWay || height > kMaxReferenceDepth)
      fail("'$ref' and its like nest more than {} deep at {}", kMaxReferenceDepth, document_.path_of(*place));
    return height;
  }

  Document& document_;
  Schemas& schemas_;
  Grammar& grammar_;
  Rigour rigour_;
  std::unordered_map<const Json*, Schema*> by_source_;
  std::vector<Schema*> met_;
  bool has_keyword_ = false;
  Schema* own_ = nullptr;  // being read
  std::map<std::string_view, Language> formats_;
  std::unordered_map<const Schema*, int> heights_;
};

}  // namespace

const Schema* read_keywords(Document& document, Schemas& schemas, Rigour rigour) {
  return Reader(document, schemas, rigour).root();
}

}  // namespace turing::schema
