#include "compute/cpu/host_experts.hpp"

#include <algorithm>
#include <chrono>
#include <cmath>

#include "compute/cpu/expert_products.hpp"
#include "compute/cpu/instruction_sets.hpp"

namespace turing {
namespace cpu {
namespace {

constexpr int kManyRows = 24;
constexpr int kTrials = 3;
constexpr double kLearningRate = 0.05;
// One stall must not make the processor seem so slow that it is never tried again.
constexpr double kMostSlowness = 2;

class CpuHostExperts final : public HostExperts {
 public:
  CpuHostExperts(int threads, const Kernels& kernels) : workers_(threads, kernels, choose_streams()) {}

  void add_layer(ExpertParts parts, const std::byte* panels) override {
    parts.routing.chosen = 1;  // which sizes the scratch
    const int number = static_cast<int>(layers_.size());
    layers_.push_back({std::make_unique<PackedExperts>(std::move(parts), number), panels});
  }

  void reserve() override {
    std::vector<const PackedExperts*> all;
    int width = 0;
    for (const Layer& layer : layers_) {
      all.push_back(layer.experts.get());
      width = std::max(width, layer.experts->width());
    }
    inputs_.reserve(kMaxRows, width);
    products_.reserve(kMaxRows, all);
    groups_.reserve(kMaxRows);

    std::vector<float> inputs(static_cast<size_t>(kManyRows) * width, 1), outputs(inputs.size());
    for (Layer& layer : layers_) {
      // Each trial has another expert, which comes from memory as a miss will.
      int expert = 0;
      const auto fastest = [&](int rows) {
        double best = INFINITY;
        for (int trial = 0; trial < kTrials; ++trial) {
          const Group one[] = {{expert++ % layer.experts->experts(), rows}};
          const int own = layer.experts->width();
          best = std::min(best, timed({outputs.data(), rows, own}, {inputs.data(), rows, own}, layer, one));
        }
        return best;
      };
      layer.first_row_seconds = fastest(1);
      layer.next_row_seconds = std::max(fastest(kManyRows) - layer.first_row_seconds, 0.0) / (kManyRows - 1);
    }
  }

  double seconds(int layer, int rows) const override {
    return slowness_ * (layers_[layer].first_row_seconds + (rows - 1) * layers_[layer].next_row_seconds);
  }

  void compute(Rows outputs, Rows inputs, int layer, std::span<const Group> groups) override {
    double expected = 0;
    for (const Group& group : groups) expected += seconds(layer, group.rows);
    const double seen = slowness_ * timed(outputs, inputs, layers_[layer], groups) / expected;
    slowness_ = std::lerp(slowness_, std::min(kMostSlowness, seen), kLearningRate);
  }

 private:
  struct Layer {
    std::unique_ptr<PackedExperts> experts;
    const std::byte* panels;
    double first_row_seconds = 0;
    double next_row_seconds = 0;
  };

  double timed(Rows outputs, Rows inputs, const Layer& layer, std::span<const Group> groups) {
    const auto start = std::chrono::steady_clock::now();
    const auto& offsets = layer.experts->offsets;
    groups_.clear();
    for (int first = 0; const auto [expert, rows] : groups) {
      const std::byte* own = layer.panels + expert * offsets.back();
      groups_.push_back(
          {expert, first, rows, {own + offsets[kGate], own + offsets[kUp], own + offsets[kDown]}});
      first += rows;
    }
    products_.take_sorted(inputs, *layer.experts);
    std::fill_n(outputs.data, outputs.size(), 0.0F);
    products_.add(outputs, *layer.experts, groups_, [](const ExpertProducts::Group&) { return true; });
    return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  }

  Workers workers_;
  Products inputs_{workers_};
  ExpertProducts products_{workers_, inputs_};
  std::vector<Layer> layers_;
  std::vector<ExpertProducts::Group> groups_;
  double slowness_ = 1;  // in use, against the measurements at rest
};

}  // namespace
}  // namespace cpu

std::unique_ptr<HostExperts> make_host_experts(int threads) {
  return std::make_unique<cpu::CpuHostExperts>(threads, cpu::default_kernels());
}

}  // namespace turing
