#include "server/anthropic/signature.hpp"

#include <boost/algorithm/hex.hpp>

#include "base/text.hpp"

namespace turing::server::anthropic {
namespace {

constexpr std::string_view kPrefix = "turing00";

}  // namespace

std::string sign(std::string_view hidden_thought) {
  std::string signature(kPrefix);
  boost::algorithm::hex(hidden_thought, std::back_inserter(signature));
  return signature;
}

std::string hidden_thought_of(std::string_view signature) {
  if (!signature.starts_with(kPrefix)) return "";
  try {
    const std::string thought = boost::algorithm::unhex(std::string(signature.substr(kPrefix.size())));
    return is_utf8(thought) ? thought : "";
  } catch (const boost::algorithm::hex_decode_error&) {
    return "";
  }
}

}  // namespace turing::server::anthropic
