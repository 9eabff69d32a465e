#pragma once

#include "base/error.hpp"
#include "base/platform.hpp"
#include "engine/scheduling/step_plan.hpp"
#include "models/model.hpp"

namespace turing {

// Carries steps to a model and their outputs back. A device may work between `submit` and `collect`.
class Runner {
 public:
  Runner(Model& model, Backend& backend, const StepLimits& limits, PageCounts pages)
      : model_(model), backend_(backend), host_(sizeof(float) * limits.outputs * model.info().output_width) {
    invariant(pages.states > 0 || model.info().state_bytes == 0, "recurrent state has a slot");
    model.reserve(limits, pages);
  }

  void submit(const StepPlan& plan, std::span<const ImageRows> images) {
    for (const auto [kind, from, to] : plan.copies) model_.copy_page(kind, from, to);
    outputs_ = plan.tokens.empty() ? Rows{} : model_.forward(plan.batch(), images);
  }

  // [outputs, output_width] in host memory, valid until the next call.
  Rows collect() {
    const Rows outputs{host_.as<float>(), outputs_.count, outputs_.width};
    backend_.download({outputs.data, outputs.size()}, outputs_.data);
    return outputs;
  }

 private:
  Model& model_;
  Backend& backend_;
  VirtualMemory host_;
  Rows outputs_;
};

}  // namespace turing
