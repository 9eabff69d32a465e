#pragma once

#include "compute/cpu/workers.hpp"
#include "compute/streams.hpp"

namespace turing::cpu {

class CpuStreams final : public Streams {
 public:
  explicit CpuStreams(Workers& workers) : workers_(workers) {}

  void spread(Rows streams, Rows input) override;
  void read(Rows output, Rows streams, Rows logits, const StreamMixing& mixing) override;
  void write(Rows streams, Rows branch, Rows logits, const StreamMixing& mixing) override;

 private:
  Workers& workers_;
};

}  // namespace turing::cpu
