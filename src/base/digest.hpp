#pragma once

#include <cstdint>
#include <cstring>
#include <span>
#include <string_view>

// Checksums against accidents. They are no defence against a forger.
namespace turing {

// One to one for each place, so in a sum of these a change within one word always shows.
constexpr uint64_t scramble(uint64_t word, uint64_t place) {
  uint64_t bits = word + (place + 1) * 0x9e3779b97f4a7c15;
  bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9;
  bits = (bits ^ bits >> 27) * 0x94d049bb133111eb;
  return bits ^ bits >> 31;
}

// The sum of scrambled 64-bit words. Each piece gives its size, and then its bytes, padded with zeros.
class Digest {
 public:
  Digest& add(std::string_view bytes) {
    uint64_t sum = scramble(bytes.size(), place_), place = place_ + 1, word = 0;
    for (; bytes.size() >= sizeof word; bytes.remove_prefix(sizeof word)) {
      std::memcpy(&word, bytes.data(), sizeof word);
      sum += scramble(word, place++);
    }
    if (!bytes.empty()) {
      word = 0;
      std::memcpy(&word, bytes.data(), bytes.size());
      sum += scramble(word, place++);
    }
    sum_ += sum;
    place_ = place;
    return *this;
  }

  // Of an array whose items have no padding.
  template <class Array>
  Digest& add_items(const Array& items) {
    return add({reinterpret_cast<const char*>(items.data()), std::span(items).size_bytes()});
  }

  uint64_t value() const { return sum_; }

 private:
  uint64_t sum_ = 0;
  uint64_t place_ = 0;
};

}  // namespace turing
