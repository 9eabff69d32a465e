// What can be known of a state's future: whether it has one, and which tokens it takes for certain.
#include <algorithm>
#include <unordered_set>

#include "text/grammar/grammar.hpp"

namespace turing::grammar {

using enum Language;

const std::vector<Grammar::Move>& Grammar::moves(Language state) {
  if (const auto known = moves_.find(state); known != moves_.end()) return known->second;
  const Nesting nesting(*this);
  const Node own = node(state);
  const ByteSet first = facts(state).first;
  spend(static_cast<int64_t>(first.count() / 4));
  std::vector<Move> found;
  for (int value = 0; value < 256; ++value) {
    if (!first[value]) continue;
    const auto byte = static_cast<uint8_t>(value);
    // `both` would search from there, in the middle of this search.
    const Language to = own.kind == Kind::kBoth
                            ? unchecked_both(after(own.left(), byte), after(own.right(), byte))
                            : after(state, byte);
    if (to != kNothing) found.push_back({to, starts_character(byte)});
  }
  std::ranges::sort(found);
  return moves_[state] = {found.begin(), std::unique(found.begin(), found.end())};
}

// In characters; `kUnbounded` when there is no text at all.
int Grammar::shortest(Language state) {
  if (const auto known = shortest_.find(state); known != shortest_.end()) return known->second;
  std::unordered_set<Language> seen;
  std::deque<Move> nearest{{state, 0}};
  while (!nearest.empty()) {
    const auto [here, distance] = nearest.front();
    nearest.pop_front();
    if (!seen.insert(here).second) continue;
    if (may_end(here)) return shortest_[state] = distance;
    for (const Move move : moves(here)) {
      spend();
      nearest.insert(move.characters == 0 ? nearest.begin() : nearest.end(),
                     {move.to, distance + move.characters});
    }
  }
  for (const Language dead : seen) shortest_[dead] = kUnbounded;
  return kUnbounded;
}

// The search goes depth first, and only while the shortest text is too short.
bool Grammar::can_have(Language text, Count characters) {
  const auto question = [](Language state, Count count) {
    return Node{Kind::kSized, static_cast<int32_t>(state), count.least, count.most};
  };
  std::vector<std::pair<Node, size_t>> path{{question(text, characters), 0}};  // with the next move to try
  while (!path.empty()) {
    spend();
    const auto [here, next] = path.back();
    const int least = here.count().is_possible() ? shortest(here.left()) : kUnbounded;
    const auto known = can_have_.find(here);
    if (least == kUnbounded || least > here.count().most || (known != can_have_.end() && !known->second)) {
      path.pop_back();
    } else if (least >= here.count().least || known != can_have_.end()) {
      path.pop_back();
      for (const auto& step : path) can_have_[step.first] = true;
      return true;
    } else if (next == moves(here.left()).size()) {
      can_have_[here] = false;
    } else {
      const Move move = moves(here.left())[path.back().second++];
      path.emplace_back(question(move.to, here.count().after(move.characters)), 0);
    }
  }
  return false;
}

bool Grammar::takes_any_plain(Language character) const {
  const Node own = node(character);
  if (own.kind != Kind::kEither) return own.kind == Kind::kCharacter && own.b != 0;
  return std::ranges::any_of(options(own),
                             [&](char32_t option) { return takes_any_plain(static_cast<Language>(option)); });
}

bool Grammar::ignores_plain(Language state) {
  for (int byte = 0; byte <= 0xF4; ++byte) {  // no character has a higher one
    if (plain_characters().contains(byte) && after(state, static_cast<uint8_t>(byte)) != state) return false;
  }
  return true;
}

int Grammar::plain_reach(Language state) {
  const auto index = static_cast<size_t>(state);
  if (facts_[index].plain_reach < 0) {
    const int reach = find_plain_reach(node(state));
    facts_[index].plain_reach = reach;
  }
  return facts_[index].plain_reach;
}

int Grammar::find_plain_reach(Node own) {
  const Nesting nesting(*this);
  spend();
  switch (own.kind) {
    case Kind::kAnything: return kUnbounded;
    case Kind::kRepeat: return takes_any_plain(own.left()) ? own.count().most : 0;
    case Kind::kPair:
    case Kind::kEscaped: return plain_reach(own.left());
    case Kind::kDeferred: return plain_reach(made(own));
    case Kind::kEither: {
      int reach = 0;
      for (const char32_t option : options(own))
        reach = std::max(reach, plain_reach(static_cast<Language>(option)));
      return reach;
    }
    case Kind::kExcept: {
      const int reach = plain_reach(own.left());
      const bool is_clear = is_open(own.right()) ? ignores_plain(own.right()) : reach == kUnbounded;
      return is_clear ? reach : 0;
    }
    default: return 0;
  }
}

Language Grammar::within_horizon(Language state, int bytes) {
  const Node own = node(state);
  if (own.kind == Kind::kPair) return pair(within_horizon(own.left(), bytes), own.right());
  if (own.kind == Kind::kExcept) return except(within_horizon(own.left(), bytes), own.right());
  if (own.kind != Kind::kRepeat || own.count().most <= bytes) return state;
  return repeat(own.left(), {std::min(own.count().least, bytes + 1)});
}

}  // namespace turing::grammar
