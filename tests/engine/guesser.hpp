#pragma once

#include <functional>
#include <random>

#include "engine/drafting/drafter.hpp"
#include "engine/drafting/proposal.hpp"

namespace turing {

// Knows the replies, and hides a part of each in random trees, under any child.
class Guesser final : public Drafter {
 public:
  using Replies = std::vector<std::vector<Token>>;  // by request

  Guesser(Replies replies, int seed) : replies_(std::move(replies)), random_(seed) {}

  DrafterKind kind() const override { return DrafterKind::kModel; }

  void follow(std::span<const Progress> step) override {
    for (const Progress& progress : step) on_progress(progress);
  }

  void propose(Proposal& proposal) override {
    const size_t known = proposal.tokens.size() - proposal.reply.prompt_tokens();
    const std::vector<Token>& reply = replies_.at(proposal.request);
    grow(proposal, DraftTree::kRoot, std::span(reply).subspan(std::min(known, reply.size())));
  }

  std::function<void(const Progress&)> on_progress = [](const Progress&) {};

 private:
  int below(int count) { return static_cast<int>(random_() % count); }

  void grow(Proposal& proposal, int parent, std::span<const Token> truth) {
    const int children = truth.empty() ? below(2) : 1 + below(2) * below(4);
    const int right = truth.empty() || below(8) == 0 ? -1 : below(children);
    for (int index = 0; index < children; ++index) {
      const Token token = index == right ? truth[0] : below(proposal.vocabulary + 2) - 1;
      const int child = proposal.add(parent, token, 0.9F / static_cast<float>(children + index));
      if (child != DraftTree::kNone)
        grow(proposal, child, index == right ? truth.subspan(1) : truth.first(0));
    }
  }

  Replies replies_;
  std::mt19937 random_;
};

// Rows are free, so all that is offered and fits is checked.
inline Speculation guessing(Guesser::Replies replies, int seed) {
  Speculation speculation{{.row_cost = 0}};
  speculation.drafters.push_back(std::make_unique<Guesser>(std::move(replies), seed));
  return speculation;
}

}  // namespace turing
