#include "text/binding/arguments.hpp"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "text/reply/demands.hpp"
#include "text/schema/notation.hpp"

namespace turing::binding {
namespace {

using enum Language;
using namespace schema;

// A loose schema may take this much of the grammar's allowance for each try, before it is enforced less.
constexpr int kLooseShare = 8;

// Empty `properties` are how a function without arguments is declared.
Shapes parameter_shapes(Grammar& grammar, const Json& parameters, Rigour rigour) {
  Shapes shapes = shapes_of(grammar, parameters, rigour, kObject);
  if (!parameters.contains("properties") || !parameters["properties"].empty() ||
      parameters.contains("additionalProperties") || parameters.contains("patternProperties")) {
    return shapes;
  }
  for (ObjectShape& object : shapes[kRootShape].objects) {
    if (object.count.least <= std::ssize(object.properties)) object.others.clear();
  }
  return shapes;
}

class TaggedWriter {
 public:
  TaggedWriter(Grammar& grammar, Notation& notation, const CallSyntax& syntax)
      : grammar_(grammar),
        notation_(notation),
        syntax_(syntax),
        end_(language_of(grammar, syntax.value_end)),
        with_end_(grammar.containing(end_)) {}

  Arguments arguments() {
    Arguments arguments;
    std::vector<Language> options;
    for (const ObjectShape& object : notation_.shape(kRootShape).objects) {
      options.push_back(notation_.members(object, kEmpty, [&](Language keys, bool is_named, ShapeId value) {
        return argument(is_named ? keys : bare_keys(grammar_, keys), value);
      }));
      for (const auto& property : object.properties) note(property.value, arguments.named[property.key]);
      for (const auto& others : object.others) note(others.value, arguments.others);
    }
    arguments.language = grammar_.either(std::move(options));
    return arguments;
  }

  // The parser knows only an argument's key, and could take one option's string for another's number.
  bool is_ambiguous() const {
    const std::vector<ObjectShape>& objects = notation_.shape(kRootShape).objects;
    const auto is_open = [](const ObjectShape& object) { return !object.others.empty(); };
    return syntax_.json_key.empty() &&
           (is_ambiguous_ || (objects.size() > 1 && std::ranges::any_of(objects, is_open)));
  }

 private:
  void note(ShapeId value, ArgumentType& type) {
    const bool is_string = !notation_.shape(value).strings.empty();
    const bool is_new = !type.may_be_string && type.json == kNothing;
    const Language merged = grammar_.either({type.json, json(value)});
    is_ambiguous_ |=
        !is_new && ((is_string && merged != json(value)) || (type.may_be_string && merged != type.json));
    type = {type.may_be_string || is_string, merged};
  }

  Language argument(Language keys, ShapeId value) {
    const Mark& json_key = syntax_.json_key.empty() ? syntax_.key : syntax_.json_key;
    // Where it may be a string, the first end mark ends it, even inside JSON.
    const Language unwanted = notation_.shape(value).strings.empty() ? kNothing : with_end_;
    const Language typed = grammar_.sequence({grammar_.except(json(value), unwanted), end_});
    return grammar_.either({language_of(grammar_, syntax_.key, {{keys, raw_string(value)}}),
                            language_of(grammar_, json_key, {{keys, typed}})});
  }

  // Templates print scalars with Python's `str`, and models follow them.
  Language json(ShapeId value) {
    const auto [known, is_new] = json_.emplace(value, kNothing);
    if (!is_new) return known->second;
    std::vector<Language> options{notation_.value_but_strings(value)};
    for (const auto& [word, python] : {std::pair{"true", "True"}, {"false", "False"}, {"null", "None"}}) {
      if (grammar_.holds(notation_.shape(value).scalars, word)) options.push_back(grammar_.literal(python));
    }
    return known->second = grammar_.either(std::move(options));
  }

  // One end mark may be another with a newline before it, and would then take that from the string. So a
  // string whose every character counts has only the first.
  Language raw_string(ShapeId value) {
    std::vector<Language> options;
    for (const auto& [text, length] : notation_.shape(value).strings) {
      const bool is_free = text == grammar_.any_text() && length.least == 0;
      options.push_back(
          grammar_.sequence({grammar_.except(grammar_.sized(text, length), with_end_),
                             is_free ? end_ : language_of(grammar_, {syntax_.value_end.front()})}));
    }
    return grammar_.either(std::move(options));
  }

  Grammar& grammar_;
  Notation& notation_;
  const CallSyntax& syntax_;
  Language end_;
  Language with_end_;
  std::map<ShapeId, Language> json_;
  bool is_ambiguous_ = false;
};

Arguments compile_parameters(Grammar& grammar, const Json& parameters, Rigour rigour,
                             const CallSyntax& syntax) {
  const auto notation = std::make_shared<Notation>(grammar, parameter_shapes(grammar, parameters, rigour),
                                                   NotationOptions{.raw_quote = syntax.quote});
  if (syntax.arguments != CallSyntax::Arguments::kTagged) return {notation->value(kRootShape)};
  TaggedWriter writer(grammar, *notation, syntax);
  Arguments arguments = writer.arguments();
  if (rigour == Rigour::kRefuse && writer.is_ambiguous())
    fail(
        "an argument's type depends on an option of the schema at #, which this model's calls cannot "
        "express");
  return arguments;
}

std::optional<Arguments> try_loosely(Grammar& grammar, const Json& parameters, Rigour rigour,
                                     const CallSyntax& syntax) {
  const int64_t share = grammar.steps_left() / kLooseShare, kept = grammar.steps_left() - share;
  grammar.allow(share);
  std::optional<Arguments> arguments;
  try {
    arguments = compile_parameters(grammar, parameters, rigour, syntax);
  } catch (const Error&) {  // the caller has a laxer way
  }
  grammar.allow(kept + std::max<int64_t>(grammar.steps_left(), 0));
  return arguments;
}

}  // namespace

Arguments arguments_of(Grammar& grammar, const Tool& tool, const CallSyntax& syntax) {
  static const Json kNoParameters = {{"properties", Json::object()}};
  const Json& parameters = tool.parameters != nullptr ? *tool.parameters : kNoParameters;
  if (tool.strict) {
    try {
      return compile_parameters(grammar, parameters, Rigour::kRefuse, syntax);
    } catch (const Error& error) {
      throw UnmetDemand(UnmetDemand::tool_field(tool.index), error.what());
    }
  }
  for (const Rigour rigour : {Rigour::kSkip, Rigour::kSkipNegations}) {
    if (std::optional<Arguments> arguments = try_loosely(grammar, parameters, rigour, syntax))
      return *std::move(arguments);
  }
  // This takes little, and is owed even when nothing is left.
  const int64_t left = grammar.steps_left();
  grammar.allow(std::numeric_limits<int64_t>::max());
  Arguments any = compile_parameters(grammar, Json::object(), Rigour::kSkip, syntax);
  grammar.allow(left);
  return any;
}

}  // namespace turing::binding
