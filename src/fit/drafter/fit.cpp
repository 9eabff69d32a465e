#include "fit/drafter/fit.hpp"

#include <algorithm>
#include <cmath>

#include "base/arithmetic.hpp"
#include "base/error.hpp"
#include "compute/cpu/cpu_backend.hpp"
#include "fit/drafter/student.hpp"
#include "fit/drafter/trial.hpp"

namespace turing::drafter {
namespace {

constexpr float kWarmUpShare = 0.03F;
// A narrower head is the default if it gives up fewer tokens a pass than this, which is about what it saves.
constexpr double kWorthOfWidth = 0.005;

int count_tokens(std::span<const Passage> passages) {
  int tokens = 0;
  for (const Passage& passage : passages) tokens += passage.reply_size();
  return tokens;
}

BlockWeights train(std::span<const Passage> passages, const TokenWeights& model, const Recipe& recipe,
                   int threads, FunctionRef<void(double)> on_progress) {
  Algebra algebra(threads);
  const Groundwork ground = lay_groundwork(passages, model, recipe.shape, algebra);
  Lessons lessons(passages, ground, recipe, algebra);
  Student student(ground, recipe, algebra);
  const int steps = recipe.epochs * divide_up(lessons.roots(), recipe.rows.front());
  for (int step = 0; step < steps; ++step) {
    const float done = (static_cast<float>(step) + 0.5F) / static_cast<float>(steps);
    if (!std::isfinite(student.study(lessons.next()))) fail("the drafter's fit diverged at step {}", step);
    student.update(std::min(done / kWarmUpShare, (1 - done) / (1 - kWarmUpShare)));
    on_progress(done);
  }
  return student.weights(ElementType::kQ8_0);
}

}  // namespace

Recipe recipe_for(const ModelInfo& model) {
  Recipe recipe;
  BlockShape& shape = recipe.shape;
  while (shape.rank > model.width && shape.rank > 32) {
    for (int* size : {&shape.rank, &shape.state, &shape.hidden}) *size /= 2;
  }
  shape.head_tokens = std::min(shape.head_tokens, model.vocabulary);
  return recipe;
}

int64_t fit_bytes(const ModelInfo& model, const Recipe& recipe, int64_t tokens) {
  const int64_t width = model.width, rank = recipe.shape.rank;
  // Copies of the table, of the head's rows and of the sampled states, two covariances, and the network.
  const int64_t floats = 3 * rank * model.vocabulary + 4 * width * recipe.shape.head_tokens +
                         2 * width * width + 64 * rank * rank * (1 + recipe.shape.layers) + 8 * rank * width;
  return tokens * (width * int64_t{sizeof(Half)} + 2 * int64_t{sizeof(Prediction)}) +
         floats * int64_t{sizeof(float)};
}

BlockWeights fit_drafter(const Corpus& corpus, const TokenWeights& model, const Recipe& recipe, int threads,
                         FunctionRef<void(double share_done)> on_progress) {
  BlockWeights weights = train(corpus.training, model, recipe, threads, on_progress);
  weights.fitted_tokens = count_tokens(corpus.training);
  weights.trial_tokens = count_tokens(corpus.held_out);
  for (BlockWeights::Trial& trial : weights.trials) {
    const std::unique_ptr<Backend> backend = make_cpu_backend(threads);
    BlockNetwork network(weights, *backend, trial.width);
    backend->reserve({.rows = 1, .sequences = 1, .outputs = 1, .context = 1});
    trial.tokens_per_pass = tokens_per_pass(network, corpus.held_out, BlockWeights::kTrialDrafts);
  }
  const double enough = weights.trials.back().tokens_per_pass - kWorthOfWidth;
  weights.default_width = std::ranges::find_if(weights.trials, [&](const auto& trial) {
                            return trial.tokens_per_pass >= enough;
                          })->width;
  return weights;
}

}  // namespace turing::drafter
