#pragma once

#include <cstdint>
#include <deque>
#include <functional>
#include <initializer_list>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "base/error.hpp"
#include "text/grammar/code_set.hpp"
#include "text/grammar/count.hpp"
#include "text/grammar/transitions.hpp"

namespace turing::grammar {

// A set of byte strings, in one `Grammar`.
enum class Language : int32_t { kNothing, kEmpty, kAnything };

class TooComplex : public Error {
 public:
  using Error::Error;
};

// Builds languages, and reads text against them by Brzozowski's derivatives: the state after some text is
// the language of what may follow it. Equal expressions are one node and every derivative is remembered, so
// an automaton grows only where a reply goes, and a state is an integer that can be kept and returned to.
//
// Any language but `kNothing` holds some text, so a reader never walks into a dead end. For one thread.
class Grammar {
 public:
  Grammar();
  Grammar(const Grammar&) = delete;
  Grammar& operator=(const Grammar&) = delete;

  Language literal(std::string_view text);
  Language byte_of(const ByteSet& bytes);
  Language character_of(const CodeSet& characters);
  // All valid UTF-8.
  Language any_text() const { return any_text_; }

  Language sequence(std::initializer_list<Language> parts);
  Language either(std::vector<Language> options);
  Language optional(Language part) { return either({part, Language::kEmpty}); }
  Language repeat(Language part, Count count = {});
  // Made when first needed, which is how a language refers to itself. Not at its own start, though.
  Language deferred(std::function<Language()> make);

  // These two take regular languages. `sized` counts characters.
  Language both(Language one, Language other);
  Language sized(Language text, Count characters);
  // Unlike `both`, it does not look ahead: the caller knows that there is always a way past `unwanted`.
  Language except(Language wanted, Language unwanted);
  // Only as an operand of `both`.
  Language complement(Language unwanted) { return except(Language::kAnything, unwanted); }
  Language containing(Language part) { return sequence({Language::kAnything, part, Language::kAnything}); }
  // Each text as it stands between JSON's quotation marks, with only the escapes that it needs.
  Language escaped(Language text);

  Language after(Language state, uint8_t byte) {
    if (!facts(state).first[byte]) return Language::kNothing;
    const int32_t known = transitions_.find(static_cast<int32_t>(state), byte);
    return known >= 0 ? Language{known} : learn(state, byte);
  }
  Language after(Language state, std::string_view text);
  bool may_end(Language state) { return facts(state).may_end; }
  bool holds(Language language, std::string_view text) { return may_end(after(language, text)); }

  // Any text of up to this many `plain_characters` may come next.
  int plain_reach(Language state);
  // A state that takes the same texts of up to `bytes`, and recurs where `state` would count down.
  Language within_horizon(Language state, int bytes);

  // All work counts against an allowance, and throws `TooComplex` past it. The grammar stays usable.
  void allow(int64_t steps) { steps_left_ = steps; }
  int64_t steps_left() const { return steps_left_; }
  void spend(int64_t steps = 1);
  // Roughly what it holds.
  int64_t bytes() const;

 private:
  enum class Kind : uint8_t {
    kNothing,
    kEmpty,
    kAnything,
    kLiteral,    // literal_bytes_[a, b)
    kByte,       // byte_sets_[a]
    kCharacter,  // a, which is one character; b is whether it may be any plain one
    kPair,       // a, which is no pair, and then b
    kEither,     // lists_[a]
    kRepeat,     // a, from b to c times
    kDeferred,   // makers_[a]
    kBoth,       // a and b
    kSized,      // a, with b to c characters
    kExcept,     // a but not b
    kEscaped,    // a
  };

  struct Node {
    Kind kind;
    int32_t a = 0, b = 0, c = 0;

    bool operator==(const Node&) const = default;
    Language left() const { return Language{a}; }
    Language right() const { return Language{b}; }
    Count count() const { return {b, c}; }
  };
  struct NodeHash {
    size_t operator()(const Node& node) const;
  };

  struct Facts {
    ByteSet first;  // no other byte may come next
    bool known = false;
    bool may_end = false;
    bool is_open = false;  // `kAnything` may come of it; known from the start
    int plain_reach = -1;  // until it is asked for
  };

  struct Maker {
    std::function<Language()> make;  // dropped once it has run
    Language made = Language::kNothing;
  };

  // A step of a search.
  struct Move {
    Language to;
    int characters;  // 0 for a byte that continues one

    auto operator<=>(const Move&) const = default;  // NOLINT(modernize-use-nullptr)
  };

  class Nesting;

  Node node(Language language) const { return nodes_[static_cast<size_t>(language)]; }
  Language intern(Node node, bool is_open);
  bool is_open(Language language) const { return facts_[static_cast<size_t>(language)].is_open; }
  Language pair(Language head, Language tail);
  const std::u32string& options(Node either) const { return *lists_[either.a]; }
  Language made(Node deferred);

  // derivatives.cpp
  const Facts& facts(Language language) {
    const Facts& own = facts_[static_cast<size_t>(language)];
    return own.known ? own : learn_facts(language);
  }
  const Facts& learn_facts(Language language);
  Language learn(Language state, uint8_t byte);
  Language derive(Language state, uint8_t byte);
  Language derive_pair(Language state, uint8_t byte);
  Language derive_escaped(Language text, uint8_t byte);

  // lookahead.cpp
  Language unchecked_both(Language one, Language other);
  const std::vector<Move>& moves(Language state);
  int shortest(Language state);
  bool can_have(Language text, Count characters);
  bool takes_any_plain(Language character) const;
  bool ignores_plain(Language state);
  int find_plain_reach(Node own);

  std::vector<Node> nodes_;
  std::vector<Facts> facts_;  // [nodes]
  std::unordered_map<Node, Language, NodeHash> languages_;
  Transitions transitions_;

  std::string literal_bytes_;
  std::unordered_map<std::string, Language> literals_;
  std::vector<ByteSet> byte_sets_;
  std::unordered_map<ByteSet, Language> single_bytes_;
  std::unordered_map<std::u32string, Language> eithers_;
  std::vector<const std::u32string*> lists_;  // keys of `eithers_`: languages, ascending
  int64_t listed_ = 0;
  std::deque<Maker> makers_;

  std::unordered_map<Language, std::vector<Move>> moves_;
  std::unordered_map<Language, int> shortest_;
  std::unordered_map<Node, bool, NodeHash> can_have_;

  int64_t steps_left_ = std::numeric_limits<int64_t>::max();
  int depth_ = 0;
  Language any_text_;
};

// Keeps recursion within the stack.
class Grammar::Nesting {
 public:
  explicit Nesting(Grammar& grammar);
  Nesting(const Nesting&) = delete;
  Nesting& operator=(const Nesting&) = delete;
  ~Nesting() { --depth_; }

 private:
  int& depth_;
};

}  // namespace turing::grammar
