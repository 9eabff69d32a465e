#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "engine/request.hpp"
#include "text/tokenizer/tokenizer.hpp"

// Facts hidden in a long text, and the requests that ask for them.
namespace turing {

inline constexpr int kMostNeedles = 32;  // in a haystack

struct Needle {
  double depth;  // from 0, the haystack's start, to 1
  std::string number;
  Request request;

  // Whether the first number of a reply is this one.
  bool is_found_in(std::string_view reply) const;
};

// A needle for each depth, all in one haystack, so that their prompts differ only at the end. Prompt and
// reply fit `context`. The haystack is a stretch of `text`, or made-up sentences if that is empty.
std::vector<Needle> hide_needles(const Tokenizer& tokenizer, std::span<const Token> text, int context,
                                 std::span<const double> depths, uint64_t seed);

}  // namespace turing
