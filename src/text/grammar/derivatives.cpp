// Reading a byte.
#include "text/grammar/grammar.hpp"

namespace turing::grammar {
namespace {

using enum Language;

bool needs_escape(int byte) { return byte < 0x20 || byte == '"' || byte == '\\'; }

// What follows the backslash.
std::string escape_of(int byte) {
  constexpr std::string_view kBytes = "\"\\\b\f\n\r\t", kLetters = "\"\\bfnrt";
  const size_t index = kBytes.find(static_cast<char>(byte));
  return index != std::string_view::npos ? std::string(1, kLetters[index]) : fmt::format("u{:04x}", byte);
}

}  // namespace

const Grammar::Facts& Grammar::learn_facts(Language language) {
  const Nesting nesting(*this);
  const Node own = node(language);
  Facts learnt{.known = true, .is_open = is_open(language)};
  // Returns whether `part` may be empty.
  const auto may_start_with = [&](Language part) {
    spend();
    const Facts& of_part = facts(part);
    learnt.first |= of_part.first;
    return of_part.may_end;
  };
  switch (own.kind) {
    case Kind::kNothing: break;
    case Kind::kAnything: learnt.first.set(); [[fallthrough]];
    case Kind::kEmpty: learnt.may_end = true; break;
    case Kind::kLiteral: learnt.first.set(static_cast<uint8_t>(literal_bytes_[own.a])); break;
    case Kind::kByte: learnt.first = byte_sets_[own.a]; break;
    case Kind::kCharacter: may_start_with(own.left()); break;
    case Kind::kPair: {
      Language rest = language;
      while (node(rest).kind == Kind::kPair && may_start_with(node(rest).left())) rest = node(rest).right();
      learnt.may_end = node(rest).kind != Kind::kPair && may_start_with(rest);
      break;
    }
    case Kind::kEither:
      for (const char32_t option : options(own))
        learnt.may_end |= may_start_with(static_cast<Language>(option));
      break;
    case Kind::kRepeat: learnt.may_end = may_start_with(own.left()) || own.count().least == 0; break;
    case Kind::kDeferred: learnt.may_end = may_start_with(made(own)); break;
    case Kind::kBoth:
      learnt.may_end = may_start_with(own.left()) && may_end(own.right());
      learnt.first &= facts(own.right()).first;
      break;
    case Kind::kSized: learnt.may_end = may_start_with(own.left()) && own.count().least == 0; break;
    case Kind::kExcept: learnt.may_end = may_start_with(own.left()) && !may_end(own.right()); break;
    case Kind::kEscaped:
      learnt.may_end = may_start_with(own.left());
      learnt.first.set('\\');
      break;
  }
  return facts_[static_cast<size_t>(language)] = learnt;
}

Language Grammar::after(Language state, std::string_view text) {
  spend(std::ssize(text) / 8);
  for (size_t index = 0; index < text.size() && state != kNothing; ++index)
    state = after(state, static_cast<uint8_t>(text[index]));
  return state;
}

Language Grammar::learn(Language state, uint8_t byte) {
  const Nesting nesting(*this);
  spend();
  const Language next = derive(state, byte);
  transitions_.add(static_cast<int32_t>(state), byte, static_cast<int32_t>(next));
  return next;
}

// `byte` is one of the state's first.
Language Grammar::derive(Language state, uint8_t byte) {
  const Node own = node(state);
  switch (own.kind) {
    case Kind::kAnything: return kAnything;
    case Kind::kLiteral:
      return own.a + 1 == own.b ? kEmpty : intern({Kind::kLiteral, own.a + 1, own.b}, false);
    case Kind::kByte: return kEmpty;
    case Kind::kCharacter: return after(own.left(), byte);
    case Kind::kPair: return derive_pair(state, byte);
    case Kind::kEither: {
      spend(std::ssize(options(own)) / 8);
      std::vector<Language> rests;
      for (const char32_t option : options(own)) rests.push_back(after(static_cast<Language>(option), byte));
      return either(std::move(rests));
    }
    case Kind::kRepeat: return pair(after(own.left(), byte), repeat(own.left(), own.count().after(1)));
    case Kind::kDeferred: return after(made(own), byte);
    case Kind::kBoth: return both(after(own.left(), byte), after(own.right(), byte));
    case Kind::kSized: return sized(after(own.left(), byte), own.count().after(starts_character(byte)));
    case Kind::kExcept: return except(after(own.left(), byte), after(own.right(), byte));
    case Kind::kEscaped: return derive_escaped(own.left(), byte);
    default: return kNothing;
  }
}

Language Grammar::derive_pair(Language state, uint8_t byte) {
  std::vector<Language> rests;
  for (; node(state).kind == Kind::kPair; state = node(state).right()) {
    spend();
    const Node own = node(state);
    rests.push_back(pair(after(own.left(), byte), own.right()));
    if (!may_end(own.left())) return either(std::move(rests));
  }
  rests.push_back(after(state, byte));
  return either(std::move(rests));
}

Language Grammar::derive_escaped(Language text, uint8_t byte) {
  if (byte != '\\') return needs_escape(byte) ? kNothing : escaped(after(text, byte));
  std::vector<Language> escapes;
  for (int hidden = 0; hidden <= '\\'; ++hidden) {
    const Language rest = needs_escape(hidden) ? after(text, static_cast<uint8_t>(hidden)) : kNothing;
    if (rest != kNothing) escapes.push_back(pair(literal(escape_of(hidden)), escaped(rest)));
  }
  return either(std::move(escapes));
}

}  // namespace turing::grammar
