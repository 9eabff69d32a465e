#include "text/schema/notation.hpp"

#include <utility>

#include "text/grammar/regex.hpp"
#include "text/schema/members.hpp"

namespace turing::schema {
namespace {

using enum Language;

// Surrogates come only in pairs, which count as one character.
constexpr std::string_view kCharacter =
    R"([^"\\\x00-\x1F]|\\["\\/bfnrt]|\\u(?:[0-9a-cA-CefEF][0-9a-fA-F]{3}|[dD][0-7][0-9a-fA-F]{2}|)"
    R"([dD][89abAB][0-9a-fA-F]{2}\\u[dD][c-fC-F][0-9a-fA-F]{2}))";
// Enough for any layout, and too little for a model to get lost in.
constexpr std::string_view kGap = R"((?: |\n[ \t]{0,64})?)";
// Here a value that need not nest stops doing so, well before a parser would refuse it.
constexpr int kMaxDepth = kMaxJsonDepth / 2;

template <class Container>
Container smallest(Container shape) {
  shape.count.most = shape.count.least;
  return shape;
}

}  // namespace

Language bare_keys(Grammar& grammar, Language keys) {
  return grammar.both(keys, matching(grammar, R"([^\s:{}[\],<>"][^\x00-\x1F:{}[\],<>"]{0,62})"));
}

Notation::Notation(Grammar& grammar, Shapes shapes, NotationOptions options)
    : grammar_(grammar),
      shapes_(std::move(shapes)),
      options_(std::move(options)),
      character_(matching(grammar, kCharacter)),
      gap_(options_.raw_quote.empty() ? matching(grammar, kGap) : kEmpty),
      comma_(grammar.sequence({grammar.literal(","), gap_ == kEmpty ? matching(grammar, " ?") : gap_})) {}

Language Notation::value(ShapeId id, int depth) {
  depth = std::min(depth, kMaxDepth);
  Language& known = values_[{id, depth}];
  if (known != kNothing || shapes_[id].empty()) return known;
  return known = grammar_.deferred([self = shared_from_this(), id, depth] {
    std::vector<Language> options{self->value_but_strings(id, depth)};
    for (const StringShape& string : self->shapes_[id].strings) options.push_back(self->string(string));
    return self->grammar_.either(std::move(options));
  });
}

Language Notation::value_but_strings(ShapeId id, int depth) {
  const Shape& own = shapes_[id];
  if (depth == kMaxDepth && (own.scalars != kNothing || !own.strings.empty())) return own.scalars;
  std::vector<Language> options{own.scalars};
  for (const ArrayShape& shape : own.arrays)
    options.push_back(array(depth < kMaxDepth ? shape : smallest(shape), depth + 1));
  for (const ObjectShape& shape : own.objects)
    options.push_back(object(depth < kMaxDepth ? shape : smallest(shape), depth + 1));
  return grammar_.either(std::move(options));
}

Language Notation::string(const StringShape& shape) {
  const Language text = grammar_.sized(shape.text, shape.length);
  if (!options_.raw_quote.empty()) {
    const Language quote = grammar_.literal(options_.raw_quote);
    return grammar_.sequence({quote, grammar_.except(text, grammar_.containing(quote)), quote});
  }
  const Language quote = grammar_.literal("\"");
  const bool is_free = shape.text == grammar_.any_text();
  return grammar_.sequence(
      {quote, is_free ? grammar_.repeat(character_, shape.length) : grammar_.escaped(text), quote});
}

Language Notation::key(Language keys) {
  if (!options_.raw_quote.empty()) return grammar_.either({bare_keys(grammar_, keys), string({keys})});
  const Language quote = grammar_.literal("\"");
  return grammar_.sequence({quote, grammar_.escaped(keys), quote});
}

Language Notation::enclosed(std::string_view open, Language inner, std::string_view close) {
  return grammar_.sequence({grammar_.literal(open), gap_, inner, gap_, grammar_.literal(close)});
}

Language Notation::array(const ArrayShape& shape, int depth) {
  if (!shape.distinct.empty()) {
    Members set{.count = shape.count, .separator = comma_};
    for (const ShapeId item : shape.distinct) set.named.push_back({value(item, depth), false});
    return enclosed("[", arrangements(grammar_, std::move(set)), "]");
  }
  std::vector<ShapeId> first = shape.first;
  first.resize(std::min<size_t>(first.size(), shape.count.most));
  if (first.empty() && shape.count.most > 0) first.push_back(shape.others);
  Language items = grammar_.repeat(grammar_.sequence({comma_, value(shape.others, depth)}),
                                   shape.count.after(static_cast<int>(first.size())));
  for (auto index = static_cast<int>(first.size()); index-- > 0;) {
    items = grammar_.sequence({index > 0 ? comma_ : kEmpty, value(first[index], depth), items});
    if (index >= shape.count.least) items = grammar_.optional(items);
  }
  return enclosed("[", items, "]");
}

Language Notation::members(const ObjectShape& object, Language separator,
                           FunctionRef<Language(Language keys, bool is_named, ShapeId value)> member) {
  Members all{.count = object.count, .separator = separator, .keeps_order = options_.keeps_order};
  for (const auto& [key, value, required] : object.properties)
    all.named.push_back({member(grammar_.literal(key), true, value), required});
  for (const auto& [keys, value] : object.others)
    all.other = grammar_.either({all.other, member(keys, false, value)});
  return arrangements(grammar_, std::move(all));
}

Language Notation::object(const ObjectShape& shape, int depth) {
  const Language colon = grammar_.sequence({grammar_.literal(":"), grammar_.optional(grammar_.literal(" "))});
  const auto member = [&](Language keys, bool /*is_named*/, ShapeId id) {
    return grammar_.sequence({key(keys), colon, value(id, depth)});
  };
  return enclosed("{", members(shape, comma_, member), "}");
}

}  // namespace turing::schema
