#include <algorithm>
#include <array>
#include <cmath>
#include <map>

#include "compute/pruning.hpp"
#include "fit/plain_reader.hpp"
#include "fit/pruning_fit.hpp"
#include "fit/tapped_backend.hpp"
#include "formats/columns.hpp"

namespace turing {
namespace {

// Counts the bytes that another back end's pruned products skip.
class Counter final : public Pruning {
 public:
  explicit Counter(Backend& backend) : backend_(backend) {}

  double share() const { return bytes_ > 0 ? skipped_ / bytes_ : 0; }

  std::unique_ptr<PrunedWeights> load(const PrunedSources& sources) override {
    auto weights = backend_.pruning().load(sources);
    types_[weights.get()] = {column_type(sources.gate.type), column_type(sources.up.type),
                             column_type(sources.down.type)};
    return weights;
  }

  void feed_forward(const PrunedArgs& args) override {
    backend_.pruning().feed_forward(args);
    backend_.normalize(args.input.scratch, args.input.rows, args.input.norm);
    const auto [gate, up, down] = types_.at(&args.weights);
    const int width = args.output.width, hidden = args.hidden.width;
    for (int index = 0; const int row : args.rows) {
      count(gate, hidden, width, args.input.scratch.row(row), args.input_cutoffs);
      count(up, hidden, width, args.input.scratch.row(row), args.input_cutoffs);
      count(down, width, hidden, args.hidden.row(index++), args.hidden_cutoffs);
    }
  }

 private:
  void count(ElementType type, int rows, int columns, const float* inputs, const float* cutoffs) {
    int skipped = 0;
    for (int i = 0; i < columns; ++i) skipped += std::abs(inputs[i]) < cutoffs[i] ? 1 : 0;
    const ColumnLayout layout = column_layout(type, rows, columns);
    bytes_ += static_cast<double>(layout.bytes);
    skipped_ += static_cast<double>(layout.column_bytes) * skipped;
  }

  Backend& backend_;
  std::map<const PrunedWeights*, std::array<ElementType, 3>> types_;
  double bytes_ = 0;
  double skipped_ = 0;
};

class CountingBackend final : public TappedBackend {
 public:
  // `inner` is what `cpu` holds.
  CountingBackend(Backend& inner, std::unique_ptr<Backend> cpu)
      : TappedBackend(std::move(cpu), [](const Matrix&, Rows) {}), counter(inner) {}

  Pruning& pruning() override { return counter; }

  Counter counter;
};

}  // namespace

double measure_skipped_share(const Checkpoint& checkpoint, std::span<const Chunk> chunks,
                             std::unique_ptr<Backend> cpu) {
  if (chunks.empty()) return 0;
  Backend& inner = *cpu;
  CountingBackend backend(inner, std::move(cpu));
  const std::unique_ptr<Model> model = load_model(checkpoint, backend);
  PlainReader reader(*model, static_cast<int>(std::ranges::max(chunks, {}, &Chunk::size).size()));
  for (const Chunk& chunk : chunks) reader.read(chunk);
  return backend.counter.share();
}

}  // namespace turing
