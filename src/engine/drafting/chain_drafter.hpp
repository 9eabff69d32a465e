#pragma once

#include "compute/backend.hpp"
#include "engine/drafting/drafter.hpp"
#include "engine/scheduling/step_plan.hpp"

namespace turing {

// A drafter with keys and values of its own. They hold one chain of drafts, whose siblings become leaves.
class ChainDrafter : public Drafter {
 public:
  // A sequence as far as it is known, and its full pages.
  struct Text {
    RequestId request;
    std::span<const Token> tokens;
    std::span<const int32_t> pages;
    std::string_view scope;
  };

  void propose(Proposal& proposal) final;

  // The logits of the token after the text, valid until the next call; none if it cannot draft now.
  virtual std::span<const float> after(const Text& text) = 0;
  // Then those of the token after each drafted one, in turn. `position` is that of `token`.
  virtual std::span<const float> after(const Text& text, Token token, int position) = 0;
  // That the logits stand for; empty when those are the model's first.
  virtual std::span<const Token> tokens() const { return {}; }

 protected:
  // `vocabulary` is of the tokens that it can read.
  ChainDrafter(Backend& backend, int vocabulary) : backend_(backend), vocabulary_(vocabulary) {}

  // Token 0 stands in for one that it cannot read, such as a place in an image.
  void add_rows(StepPlan& pass, std::span<const Token> tokens, int first_position,
                std::span<const int32_t> pages) const;
  std::span<const float> download(const float* logits, int count);

 private:
  Backend& backend_;
  int vocabulary_;
  std::vector<float> logits_;
};

}  // namespace turing
