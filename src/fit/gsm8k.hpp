#pragma once

#include <optional>
#include <string_view>

namespace turing {

// What a worked solution comes to: the first number after its last "####", "\boxed" or "answer is", or else
// its last number. Commas between thousands are dropped.
std::optional<double> final_number(std::string_view solution);

}  // namespace turing
