#pragma once

#include <type_traits>

namespace turing {

template <class Integer>
constexpr Integer divide_up(Integer value, std::type_identity_t<Integer> divisor) {
  return (value + divisor - 1) / divisor;
}

template <class Integer>
constexpr Integer round_up(Integer value, std::type_identity_t<Integer> multiple) {
  return divide_up(value, multiple) * multiple;
}

}  // namespace turing
