#pragma once

#include "base/platform.hpp"
#include "engine/step_plan.hpp"
#include "models/model.hpp"

namespace turing {

// Carries steps to a model and their logits back. A device may work between `submit` and `collect`.
class Runner {
 public:
  Runner(Model& model, Backend& backend, const StepLimits& limits, int pages)
      : model_(model), backend_(backend), host_(sizeof(float) * limits.outputs * model.info().vocabulary) {
    model.reserve(limits, pages);
  }

  void submit(const StepPlan& plan) { logits_ = model_.forward(plan.batch()); }

  // [outputs, vocabulary] in host memory, valid until the next call.
  Rows collect() {
    const Rows logits{host_.as<float>(), logits_.count, logits_.width};
    backend_.download({logits.data, logits.size()}, logits_.data);
    return logits;
  }

 private:
  Model& model_;
  Backend& backend_;
  VirtualMemory host_;
  Rows logits_;
};

}  // namespace turing
