#pragma once

#include <bit>
#include <memory>
#include <vector>

#include "compute/backend.hpp"

namespace turing {

// Puts arrays of one shape side by side. That is a gathering of their rows in turns, so it needs no kernel.
class Concatenation {
 public:
  Concatenation(Backend& backend, int parts, int rows, int width)
      : backend_(backend), parts_(parts), rows_(rows), width_(width) {
    std::vector<float> order;
    for (int32_t row = 0; row < rows; ++row) {
      for (int32_t part = 0; part < parts; ++part) order.push_back(std::bit_cast<float>(part * rows + row));
    }
    order_ = backend.allocate(order.size());
    backend.upload(order_->data(), order);
    all_ = backend.allocate(order.size() * width);
  }

  int width() const { return parts_ * width_; }

  // For the caller to fill.
  Rows part(int index, int count) const { return {all().row(index * rows_), count, width_}; }

  void join(Rows output) const {
    const Rows turns = output.split(width_);
    backend_.gather(turns, all(), std::span(reinterpret_cast<const int32_t*>(order_->data()), turns.count));
  }

 private:
  Rows all() const { return {all_->data(), parts_ * rows_, width_}; }

  Backend& backend_;
  int parts_;
  int rows_;
  int width_;
  std::unique_ptr<Buffer> order_;  // the bits of integers
  std::unique_ptr<Buffer> all_;
};

}  // namespace turing
