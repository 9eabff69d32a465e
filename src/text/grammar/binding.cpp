#include "text/grammar/binding.hpp"

#include <utility>

namespace turing::grammar {
namespace {

// A few tenths of a second. An ordinary token takes hundreds of steps.
constexpr int64_t kStepsPerToken = 4'000'000;
constexpr size_t kMaxMasks = 512;

}  // namespace

Binding::Binding(std::shared_ptr<const TokenIndex> tokens, std::unique_ptr<Grammar> grammar, Language start)
    : tokens_(std::move(tokens)), start_(start), bytes_(grammar->bytes()), grammar_(std::move(grammar)) {}

Binding::Place Binding::start() { return place_after(start_, ""); }

Binding::Place Binding::after(Language state, Token token) {
  return place_after(state, tokens_->spelling(token));
}

Binding::Place Binding::place_after(Language state, std::string_view text) {
  const std::lock_guard lock(mutex_);
  grammar_->allow(kStepsPerToken);
  try {
    state = grammar_->after(state, text);
    const Language near = grammar_->within_horizon(state, tokens_->longest_spelling());
    if (masks_.size() >= kMaxMasks) masks_.clear();
    std::shared_ptr<const TokenMask>& mask = masks_[near];
    if (!mask) mask = std::make_shared<const TokenMask>(tokens_->allowed(*grammar_, near));
    bytes_ = grammar_->bytes() + std::ssize(masks_) * std::ssize(*mask) * 8;
    return {state, grammar_->may_end(state), mask};
  } catch (const TooComplex& error) {
    bytes_ = grammar_->bytes();
    fail("the reply's grammar cannot be followed: {}", error.what());
  }
}

}  // namespace turing::grammar
