#pragma once

#include <bitset>
#include <cstdint>
#include <initializer_list>
#include <utility>
#include <vector>

namespace turing::grammar {

using ByteSet = std::bitset<256>;

inline bool starts_character(uint8_t byte) { return (byte & 0xC0) != 0x80; }

// A set of Unicode characters. It never holds surrogates.
class CodeSet {
 public:
  using Range = std::pair<char32_t, char32_t>;  // both ends count

  CodeSet() = default;
  CodeSet(std::initializer_list<Range> ranges) : CodeSet(std::vector(ranges)) {}
  explicit CodeSet(std::vector<Range> ranges);

  // Ascending and apart.
  const std::vector<Range>& ranges() const { return ranges_; }
  CodeSet complement() const;
  bool contains(const CodeSet& other) const;
  bool contains(char32_t code) const;

  // Its characters in UTF-8: in each sequence, any byte of one set may follow any of the set before.
  std::vector<std::vector<ByteSet>> utf8_sequences() const;

 private:
  std::vector<Range> ranges_;
};

// The characters that almost every token is made of, and that mean nothing special in a JSON string or in
// markup. Where a grammar takes any of them, those tokens need not be tried one by one.
const CodeSet& plain_characters();

}  // namespace turing::grammar
