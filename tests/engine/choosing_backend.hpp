#pragma once

#include <cmath>

#include "compute/reference/reference_backend.hpp"
#include "compute/sampling/logits.hpp"
#include "fit/tapped_backend.hpp"

namespace turing {

// Draws as a GPU does, and counts the rows that come to the host.
struct ChoosingBackend final : TappedBackend, Chooser {
  ChoosingBackend() : TappedBackend(make_reference_backend(), {}) {}

  Chooser* chooser() override { return this; }

  void choose(Rows logits, std::span<Choice> choices) override {
    for (auto& [row, draw, token] : choices) {
      if (std::isnan(*logits.row(row))) continue;
      Logits copy;
      copy.assign({logits.row(row), static_cast<size_t>(logits.width)});
      token = turing::choose(copy, draw);
    }
  }

  void download(std::span<float> to, const float* from) override {
    fetched_rows += to.empty() ? 0 : 1;
    TappedBackend::download(to, from);
  }

  int fetched_rows = 0;
};

}  // namespace turing
