#pragma once

#include <string_view>
#include <utility>

#include "support/temporary_folder.hpp"

namespace turing::fuzz {

// Each fuzzer defines this. It may refuse its input with an `Error`; whatever else goes wrong is a finding.
void consume(std::string_view input);

// One input may hold several files or arguments. Takes the first off it.
inline std::string_view take_part(std::string_view& input) {
  constexpr std::string_view kSeparator = "\n====\n";
  const size_t end = input.find(kSeparator);
  if (end == std::string_view::npos) return std::exchange(input, {});
  return std::exchange(input, input.substr(end + kSeparator.size())).substr(0, end);
}

}  // namespace turing::fuzz
