#include "text/binding/answers.hpp"

#include <nlohmann/json.hpp>

#include "text/binding/marks.hpp"
#include "text/grammar/gbnf.hpp"
#include "text/grammar/regex.hpp"
#include "text/schema/notation.hpp"

namespace turing::binding {
namespace {

using namespace schema;

// Users put the fields for thinking before those for the result, so the order is kept.
Answer json_answer(Grammar& grammar, const Json& source, Types types) {
  const auto notation = std::make_shared<Notation>(
      grammar, shapes_of(grammar, source, Rigour::kRefuse, types), NotationOptions{.keeps_order = true});
  const Shape& root = notation->shape(kRootShape);
  return {notation->value(kRootShape), !root.objects.empty() ? "{}" : !root.arrays.empty() ? "[]" : "null"};
}

Language text_answer(Grammar& grammar, const Format& format) {
  if (format.kind == Format::Kind::kRegex) return matching(grammar, format.source);
  if (format.kind == Format::Kind::kGrammar) return parse_gbnf(grammar, format.source);
  std::vector<Language> choices;
  choices.reserve(format.choices.size());
  for (const std::string& choice : format.choices) choices.push_back(grammar.literal(choice));
  return grammar.either(std::move(choices));
}

}  // namespace

Answer answer_of(Grammar& grammar, const Format& format) {
  try {
    if (format.kind == Format::Kind::kJsonObject) return json_answer(grammar, Json::object(), kObject);
    if (format.kind == Format::Kind::kJsonSchema) return json_answer(grammar, *format.schema, kAnyType);
    const Language language = text_answer(grammar, format);
    if (language == Language::kNothing) fail("no text satisfies it");
    return {language};
  } catch (const Error& error) {
    throw UnmetDemand(format.field, error.what());
  }
}

Language without_opening_space(Grammar& grammar, Language answer, const Format& format) {
  const Language rest = not_starting_with(grammar, answer, space(grammar));
  for (int byte = 0; byte < 256; ++byte) {
    if (grammar.may_end(rest) || grammar.after(rest, static_cast<uint8_t>(byte)) != Language::kNothing)
      return rest;
  }
  throw UnmetDemand(format.field,
                    "it must start with white space, which the answer of a model that thinks cannot");
}

}  // namespace turing::binding
