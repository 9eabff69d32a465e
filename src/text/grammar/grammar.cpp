// Building languages. Each builder simplifies, so that states which are alike come out as one node.
#include "text/grammar/grammar.hpp"

#include <algorithm>
#include <utility>

namespace turing::grammar {
namespace {

using enum Language;

constexpr int kMaxDepth = 1000;
constexpr int kMaxNodes = Transitions::kMaxStates / 2;
constexpr int64_t kMaxListed = int64_t{1} << 25;
constexpr int kBytesPerNode = 128;

int32_t id(Language language) { return static_cast<int32_t>(language); }

}  // namespace

Grammar::Nesting::Nesting(Grammar& grammar) : depth_(grammar.depth_) {
  if (depth_ == kMaxDepth) throw TooComplex(fmt::format("it is nested more than {} deep", kMaxDepth));
  ++depth_;
}

size_t Grammar::NodeHash::operator()(const Node& node) const {
  auto hash = static_cast<uint64_t>(node.kind);
  for (const int32_t part : {node.a, node.b, node.c}) hash = (hash + part) * 0x9e3779b97f4a7c15;
  return hash ^ hash >> 32;
}

Grammar::Grammar() {
  intern({Kind::kNothing}, false);
  intern({Kind::kEmpty}, false);
  intern({Kind::kAnything}, true);
  any_text_ = repeat(character_of(CodeSet().complement()));
}

void Grammar::spend(int64_t steps) {
  steps_left_ -= steps;
  if (steps_left_ < 0) throw TooComplex("it is too complex to enforce");
}

int64_t Grammar::bytes() const {
  return std::ssize(nodes_) * kBytesPerNode + transitions_.bytes() + listed_ * 4 +
         2 * std::ssize(literal_bytes_);
}

Language Grammar::intern(Node node, bool is_open) {
  spend();
  if (const auto found = languages_.find(node); found != languages_.end()) return found->second;
  if (nodes_.size() == kMaxNodes || listed_ > kMaxListed) throw TooComplex("it has grown too large");
  const Language language{static_cast<int32_t>(nodes_.size())};
  nodes_.push_back(node);
  facts_.push_back({.is_open = is_open});
  languages_.emplace(node, language);
  return language;
}

Language Grammar::literal(std::string_view text) {
  if (text.empty()) return kEmpty;
  spend(std::ssize(text) / 16);
  Language& known = literals_[std::string(text)];
  if (known != kNothing) return known;
  const auto begin = static_cast<int32_t>(literal_bytes_.size());
  literal_bytes_ += text;
  return known = intern({Kind::kLiteral, begin, static_cast<int32_t>(literal_bytes_.size())}, false);
}

Language Grammar::byte_of(const ByteSet& bytes) {
  if (bytes.none()) return kNothing;
  Language& known = single_bytes_[bytes];
  if (known != kNothing) return known;
  byte_sets_.push_back(bytes);
  return known = intern({Kind::kByte, static_cast<int32_t>(byte_sets_.size()) - 1}, false);
}

Language Grammar::character_of(const CodeSet& characters) {
  std::vector<Language> encodings;
  for (const std::vector<ByteSet>& bytes : characters.utf8_sequences()) {
    Language encoding = kEmpty;
    for (auto byte = bytes.rbegin(); byte != bytes.rend(); ++byte) encoding = pair(byte_of(*byte), encoding);
    encodings.push_back(encoding);
  }
  if (encodings.empty()) return kNothing;
  return intern({Kind::kCharacter, id(either(std::move(encodings))), characters.contains(plain_characters())},
                false);
}

// Pairs lean right, so a state is a stack, and a byte changes only its top.
Language Grammar::pair(Language head, Language tail) {
  if (head == kNothing || tail == kNothing) return kNothing;
  if (head == kEmpty) return tail;
  if (tail == kEmpty) return head;
  const auto push = [&](Language top) {
    tail = intern({Kind::kPair, id(top), id(tail)}, is_open(top) || is_open(tail));
  };
  std::vector<Language> earlier;
  for (; node(head).kind == Kind::kPair; head = node(head).right()) earlier.push_back(node(head).left());
  push(head);
  std::for_each(earlier.rbegin(), earlier.rend(), push);
  return tail;
}

Language Grammar::sequence(std::initializer_list<Language> parts) {
  Language whole = kEmpty;
  for (auto part = std::rbegin(parts); part != std::rend(parts); ++part) whole = pair(*part, whole);
  return whole;
}

Language Grammar::either(std::vector<Language> options) {
  std::erase(options, kNothing);
  if (options.size() <= 1) return options.empty() ? kNothing : options.front();
  std::u32string list;
  bool open = false;
  for (const Language option : options) {
    if (option == kAnything) return kAnything;
    open |= is_open(option);
    if (node(option).kind == Kind::kEither) {
      list += this->options(node(option));
    } else {
      list += static_cast<char32_t>(option);
    }
  }
  spend(std::ssize(list));
  std::ranges::sort(list);
  list.erase(std::unique(list.begin(), list.end()), list.end());
  if (list.size() == 1) return static_cast<Language>(list.front());
  auto& [key, known] = *eithers_.try_emplace(std::move(list)).first;
  if (known != kNothing) return known;
  lists_.push_back(&key);
  listed_ += std::ssize(key);
  return known = intern({Kind::kEither, static_cast<int32_t>(lists_.size()) - 1}, open);
}

Language Grammar::repeat(Language part, Count count) {
  if (!count.is_possible()) return kNothing;
  if (count.most == 0 || part == kEmpty) return kEmpty;
  if (part == kNothing) return count.least == 0 ? kEmpty : kNothing;
  if (count == Count{1, 1}) return part;
  return intern({Kind::kRepeat, id(part), count.least, count.most}, is_open(part));
}

Language Grammar::deferred(std::function<Language()> make) {
  makers_.push_back({std::move(make)});
  return intern({Kind::kDeferred, static_cast<int32_t>(makers_.size()) - 1}, true);
}

Language Grammar::made(Node deferred) {
  Maker& maker = makers_[deferred.a];
  if (maker.make) {
    maker.made = maker.make();
    maker.make = nullptr;
  }
  return maker.made;
}

Language Grammar::unchecked_both(Language one, Language other) {
  if (one > other) std::swap(one, other);
  if (one == kNothing) return kNothing;
  if (one == kEmpty) return may_end(other) ? kEmpty : kNothing;
  if (one == kAnything || one == other) return other;
  return intern({Kind::kBoth, id(one), id(other)}, is_open(one) && is_open(other));
}

Language Grammar::both(Language one, Language other) {
  const Language common = unchecked_both(one, other);
  return node(common).kind == Kind::kBoth && shortest(common) == kUnbounded ? kNothing : common;
}

Language Grammar::sized(Language text, Count characters) {
  if (characters == Count{}) return text;
  if (text == any_text_) return repeat(node(text).left(), characters);
  if (!can_have(text, characters)) return kNothing;
  return text == kEmpty ? kEmpty : intern({Kind::kSized, id(text), characters.least, characters.most}, false);
}

Language Grammar::except(Language wanted, Language unwanted) {
  if (wanted == kNothing || unwanted == kAnything || wanted == unwanted) return kNothing;
  if (unwanted == kNothing) return wanted;
  if (wanted == kEmpty) return may_end(unwanted) ? kNothing : kEmpty;
  return intern({Kind::kExcept, id(wanted), id(unwanted)}, is_open(wanted));
}

Language Grammar::escaped(Language text) {
  return text == kNothing || text == kEmpty ? text : intern({Kind::kEscaped, id(text)}, false);
}

}  // namespace turing::grammar
