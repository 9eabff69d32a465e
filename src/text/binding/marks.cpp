#include "text/binding/marks.hpp"

namespace turing::binding {
namespace {

Language way_language(Grammar& grammar, std::string_view way) {
  const size_t sign = way.find_first_of("~#@^");
  const Language text = grammar.literal(way.substr(0, sign));
  if (sign == way.npos || way[sign] == '@' || way[sign] == '^') return text;
  const Language wild =
      way[sign] == '~'
          ? gap(grammar)
          : grammar.repeat(grammar.character_of({{'0', '9'}, {'A', 'Z'}, {'a', 'z'}}), {1, kMaxIdLength});
  return grammar.sequence({text, wild, way_language(grammar, way.substr(sign + 1))});
}

}  // namespace

Language space(Grammar& grammar) { return grammar.character_of({{'\t', '\n'}, {'\r', '\r'}, {' ', ' '}}); }

Language gap(Grammar& grammar) {
  return grammar.repeat(grammar.character_of({{'\t', '\n'}, {' ', ' '}}), {0, kMaxGap});
}

Language language_of(Grammar& grammar, const Mark& mark) {
  std::vector<Language> ways;
  for (const std::string& way : mark) ways.push_back(way_language(grammar, way));
  return mark.empty() ? Language::kEmpty : grammar.either(std::move(ways));
}

Language language_of(Grammar& grammar, const Mark& mark, const std::vector<Named>& names) {
  std::vector<Language> ways;
  for (const std::string_view way : mark) {
    const Language after_name = way_language(grammar, way.substr(way.find('@') + 1));
    std::vector<Language> options;
    options.reserve(names.size());
    for (const auto& [name, rest] : names) options.push_back(grammar.sequence({name, after_name, rest}));
    ways.push_back(grammar.sequence({way_language(grammar, way), grammar.either(std::move(options))}));
  }
  return grammar.either(std::move(ways));
}

Language not_starting_with(Grammar& grammar, Language language, Language start) {
  return grammar.except(language, grammar.sequence({start, Language::kAnything}));
}

}  // namespace turing::binding
