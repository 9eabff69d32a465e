#include "fit/calibration.hpp"

#include <algorithm>
#include <cmath>

#include "fit/tapped_backend.hpp"

namespace turing {
namespace {

constexpr int kRows = 128;  // in a step, and each has logits

// Relative to the median column. The floor is for inputs that this text happened to leave quiet; beyond the
// ceiling, the others' errors would be lost in the rounding of a float's sum.
std::vector<float> importance_of(const std::vector<double>& squares) {
  constexpr double kFloor = 0.05, kCeiling = 1000;
  std::vector<double> sorted = squares;
  const auto median = sorted.begin() + std::ssize(sorted) / 2;
  std::ranges::nth_element(sorted, median);
  std::vector<float> importance;
  importance.reserve(squares.size());
  for (const double square : squares)
    importance.push_back(kFloor + (square > 0 ? std::min(square / *median, kCeiling) : 0));
  return importance;
}

}  // namespace

std::map<std::string, std::vector<float>> measure_importance(const Checkpoint& checkpoint,
                                                             const Tokenizer& tokenizer,
                                                             std::span<const Chunk> chunks,
                                                             std::unique_ptr<Backend> cpu,
                                                             FunctionRef<void(int)> on_chunk,
                                                             const std::optional<SharedBudget>& shared) {
  std::map<const Matrix*, std::vector<double>> squares;
  TappedBackend backend(std::move(cpu), [&](const Matrix& matrix, Rows input) {
    std::vector<double>& sums = squares.try_emplace(&matrix, input.width).first->second;
    for (int row = 0; row < input.count; ++row) {
      const float* values = input.row(row);
      for (int column = 0; column < input.width; ++column)
        sums[column] += double{values[column]} * values[column];
    }
  });
  const std::unique_ptr<Model> model = load_model(checkpoint, backend);
  const int context = static_cast<int>(std::ranges::max(chunks, {}, &Chunk::size).size());
  Engine engine(*model, backend, tokenizer, {kRows, 1, kRows, context},
                {pages_for(context), 0, model->info().state_bytes > 0 ? 1 : 0});
  if (shared) engine.share_memory(*shared);
  evaluate(engine, nullptr, chunks, on_chunk);

  std::map<std::string, std::vector<float>> importance;
  for (const MatrixUse& use : model->info().matrices) {
    const auto sums = squares.find(use.matrix);
    if (sums == squares.end()) continue;  // a table that is only looked up, a router or its expert
    if (!std::ranges::all_of(sums->second, [](double sum) { return std::isfinite(sum); }))
      fail("the inputs of tensor {} are not finite on the calibration text", use.tensor);
    importance[use.tensor] = importance_of(sums->second);
  }
  return importance;
}

}  // namespace turing
