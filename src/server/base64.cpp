#include "server/base64.hpp"

#include <openssl/evp.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>

namespace turing::server {
namespace {

// The value of each digit, or -1.
constexpr std::array<int, 256> kDigits = [] {
  constexpr std::string_view kShared = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789";
  std::array<int, 256> values{};
  values.fill(-1);
  for (size_t i = 0; i < kShared.size(); ++i) values[kShared[i]] = static_cast<int>(i);
  values['+'] = values['-'] = 62;
  values['/'] = values['_'] = 63;
  return values;
}();

}  // namespace

std::string to_base64(std::span<const float> values) {
  static_assert(std::endian::native == std::endian::little);
  const int bytes = static_cast<int>(values.size() * sizeof(float));
  std::string text((bytes + 2) / 3 * 4 + 1, '\0');
  text.resize(EVP_EncodeBlock(reinterpret_cast<uint8_t*>(text.data()),
                              reinterpret_cast<const uint8_t*>(values.data()), bytes));
  return text;
}

// OpenSSL's decoders take neither the URL-safe alphabet nor missing padding.
std::optional<std::string> from_base64(std::string_view text) {
  const size_t padding = std::min(text.find('='), text.size());
  if (text.find_first_not_of("= \t\r\n", padding) != std::string_view::npos) return std::nullopt;
  std::string bytes(padding / 4 * 3 + 2, '\0');
  char* end = bytes.data();
  uint32_t bits = 0;
  int held = 0;
  for (const char character : text.substr(0, padding)) {
    if (const int digit = kDigits[static_cast<uint8_t>(character)]; digit >= 0) {
      bits = bits << 6 | digit;
      held += 6;
      if (held >= 8) *end++ = static_cast<char>(bits >> (held -= 8));
    } else if (kBlanks.find(character) == std::string_view::npos) {
      return std::nullopt;
    }
  }
  if (held == 6) return std::nullopt;  // a digit alone is no byte
  bytes.resize(end - bytes.data());
  return bytes;
}

}  // namespace turing::server
