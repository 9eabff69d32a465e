#include "server/disclosure.hpp"

#include <fmt/ranges.h>
#include <openssl/sha.h>

#include <array>

namespace turing::server {

std::string digest_of(std::string_view description) {
  std::array<unsigned char, SHA256_DIGEST_LENGTH> digest{};
  SHA256(reinterpret_cast<const unsigned char*>(description.data()), description.size(), digest.data());
  return fmt::format("{:02x}", fmt::join(digest, ""));
}

// A folder's name may hold spaces, so a path runs to the last slash before a colon.
std::string without_folders(std::string_view message) {
  std::string text(message);
  for (size_t at = 0; (at = text.find('/', at)) != std::string::npos; ++at) {
    if (at > 0 && text[at - 1] != ' ' && text[at - 1] != '\'') continue;
    text.erase(at, text.rfind('/', text.find(':', at)) + 1 - at);
  }
  return text;
}

}  // namespace turing::server
