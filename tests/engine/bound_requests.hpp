#pragma once

#include "engine/fake_engine.hpp"

namespace turing {

inline constexpr Token kEnd = 299;

inline Request bound(const FakeEngine& fake, const std::function<grammar::Language(grammar::Grammar&)>& make,
                     Request request = {}) {
  auto grammar = std::make_unique<grammar::Grammar>();
  const grammar::Language start = make(*grammar);
  request.binding = std::make_shared<grammar::Binding>(std::make_shared<grammar::TokenIndex>(fake.tokenizer),
                                                       std::move(grammar), start);
  request.form.answer = ReplyForm::Answer::kBound;
  request.end_tokens = {kEnd};
  if (request.prompt.empty()) request.prompt = {1};
  return request;
}

}  // namespace turing
