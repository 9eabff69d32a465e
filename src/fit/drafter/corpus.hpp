#pragma once

#include <functional>
#include <optional>
#include <span>
#include <string>

#include "engine/engine.hpp"
#include "fit/drafter/passage.hpp"

namespace turing::drafter {

// A model that has not reserved yet, and what its engine needs.
struct Author {
  Model& model;
  Backend& backend;
  const Tokenizer& tokenizer;
  StepLimits limits;
  PageCounts pages;
  SchedulerOptions scheduling;
  std::optional<SharedBudget> shared;

  bool chats;
  // `turns` are the user's and the model's by turns, or else one text to continue. Without `may_think`, a
  // model that can is to answer at once.
  std::function<Request(std::span<const std::string> turns, bool may_think)> prompt;
};

// The model writes in scripts, each a few chats that take this many tokens together.
inline constexpr int kScriptTokens = 384;

struct CorpusSize {
  int training_scripts;
  int held_out_scripts;

  int scripts() const { return training_scripts + held_out_scripts; }
  int64_t tokens() const { return int64_t{scripts()} * kScriptTokens; }
};

// A script depends on its number alone, so the text does not depend on how the engine batches it. A reply is
// cut where it starts to loop.
Corpus write_corpus(const Author& author, CorpusSize size, FunctionRef<void(double share_done)> on_progress);

}  // namespace turing::drafter
