#pragma once

#include <functional>
#include <utility>
#include <vector>

#include "compute/cuda/kernels/pruning.hpp"

namespace turing::cuda {

class GpuPruning final : public Pruning {
 public:
  // `writer` gives the device, for work that changes rows.
  explicit GpuPruning(std::function<const Device&()> writer) : writer_(std::move(writer)) {}

  std::unique_ptr<PrunedWeights> load(const PrunedSources& sources) override {
    auto weights = std::make_unique<GpuPrunedWeights>();
    weights->gate = upload(sources.gate);
    weights->up = upload(sources.up);
    weights->down = upload(sources.down);
    return weights;
  }

  void feed_forward(const PrunedArgs& args) override { feed_forward_pruned(writer_(), args); }

 private:
  GpuColumns upload(const MatrixSource& source) const {
    const Device& device = writer_();
    const ColumnLayout layout = column_layout(source.type, source.rows, source.columns);
    std::vector<std::byte> packed(layout.bytes);
    pack_columns(source, layout, 0, packed.data());
    GpuColumns columns{layout, device.allocate(packed.size())};
    check(cudaMemcpyAsync(columns.memory.as<std::byte>().data(), packed.data(), packed.size(),
                          cudaMemcpyHostToDevice, device.stream));
    device.wait();
    return columns;
  }

  std::function<const Device&()> writer_;
};

}  // namespace turing::cuda
