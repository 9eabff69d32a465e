#pragma once

#include <algorithm>

// Who deals with the experts that a step needs and the device lacks.
namespace turing::cuda {

// Is offered a layer's misses, first the one that would arrive last, and takes them for the CPU for as long
// as it would be done before they are here.
class MissSplit {
 public:
  // A copy from memory that is not pinned occupies the host, which then cannot compute meanwhile.
  MissSplit(double copy_seconds, bool copies_block_host)
      : copy_seconds_(copy_seconds), copies_block_host_(copies_block_host) {}

  // `place` is the miss's in the link's queue, from 1.
  bool takes(int place, double host_seconds) {
    if (copies_block_host_) return host_seconds < copy_seconds_;
    busy_seconds_ += host_seconds;
    return busy_seconds_ < place * copy_seconds_;
  }

 private:
  double copy_seconds_;
  bool copies_block_host_;
  double busy_seconds_ = 0;
};

// How many copies that nothing waits for a layer may start. They cannot be taken back, and would delay the
// next layer's misses, so the number follows what the link has been finishing in time.
class Allowance {
 public:
  // With the copies that the layer found still on their way.
  int next(int unfinished) {
    return copies_ = std::clamp(unfinished == 0 ? copies_ + 1 : copies_ - unfinished, 0, kMost);
  }

 private:
  static constexpr int kMost = 32;

  int copies_ = 0;
};

}  // namespace turing::cuda
