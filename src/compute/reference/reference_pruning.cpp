#include "compute/reference/reference_pruning.hpp"

#include <cmath>
#include <vector>

#include "compute/reference/reference_math.hpp"
#include "formats/columns.hpp"

namespace turing {
namespace {

struct PrunedLayer final : PrunedWeights {
  std::unique_ptr<Matrix> gate, up, down;
};

void cut(std::vector<float>& values, const float* cutoffs) {
  for (size_t i = 0; i < values.size(); ++i) {
    if (std::abs(values[i]) < cutoffs[i]) values[i] = 0;
  }
}

class ReferencePruning final : public Pruning {
 public:
  explicit ReferencePruning(Backend& backend) : backend_(backend) {}

  std::unique_ptr<PrunedWeights> load(const PrunedSources& sources) override {
    auto layer = std::make_unique<PrunedLayer>();
    layer->gate = backend_.load(with_column_type(sources.gate));
    layer->up = backend_.load(with_column_type(sources.up));
    layer->down = backend_.load(with_column_type(sources.down));
    return layer;
  }

  void feed_forward(const PrunedArgs& args) override {
    const auto& layer = static_cast<const PrunedLayer&>(args.weights);
    const int width = args.output.width;
    std::vector<float> x(width), kept(args.hidden.width);
    for (int index = 0; const int row : args.rows) {
      const Rows hidden{args.hidden.row(index++), 1, args.hidden.width};
      backend_.normalize(as_row(x), {args.input.rows.row(row), 1, width}, args.input.norm);
      cut(x, args.input_cutoffs);
      backend_.multiply(hidden, as_row(x), {layer.gate.get(), args.gate_bias}, Write::kReplace);
      backend_.multiply(as_row(kept), as_row(x), {layer.up.get(), args.up_bias}, Write::kReplace);
      backend_.activate(hidden, args.activation, kept.data());
      kept.assign(hidden.data, hidden.row(1));
      cut(kept, args.hidden_cutoffs);
      backend_.multiply({args.output.row(row), 1, width}, as_row(kept), {layer.down.get(), args.down_bias},
                        Write::kReplace);
    }
  }

 private:
  Backend& backend_;
};

}  // namespace

std::unique_ptr<Pruning> make_reference_pruning(Backend& backend) {
  return std::make_unique<ReferencePruning>(backend);
}

}  // namespace turing
