#pragma once

#include "base/function_ref.hpp"
#include "fit/drafter/groundwork.hpp"
#include "fit/drafter/recipe.hpp"

namespace turing::drafter {

// The usual one, with no more rank or tokens than the model has.
Recipe recipe_for(const ModelInfo& model);

// The most that a fit holds, with a text of so many tokens.
int64_t fit_bytes(const ModelInfo& model, const Recipe& recipe, int64_t tokens);

// Fits on the CPU, and tries each width on the held-out text. The result does not depend on `threads`.
BlockWeights fit_drafter(const Corpus& corpus, const TokenWeights& model, const Recipe& recipe, int threads,
                         FunctionRef<void(double share_done)> on_progress);

}  // namespace turing::drafter
