#pragma once

#include "base/arithmetic.hpp"
#include "compute/cuda/device.hpp"
#include "compute/sampling/draw.hpp"
#include "compute/sampling/race.hpp"

namespace turing::cuda {

inline constexpr Token kNoToken = -1;

// A `Draw` whose arrays are in the device's memory.
struct DeviceDraw {
  const float* logits;
  Draw draw;
  float* working;  // room for `working_floats`, aligned to 16 bytes
};

constexpr int block_count(int vocabulary) { return divide_up(vocabulary, race::kBlock); }
// The adjusted logits in whole blocks, four floats for each block of threads that surveys them (one at most
// for each block of logits), and then the peak of each block.
constexpr size_t working_floats(int vocabulary) {
  return size_t{race::kBlock + 4 + 1} * block_count(vocabulary);
}

// Gives `kNoToken` for logits that are no distribution.
void choose(const Device& device, Token* tokens, std::span<const DeviceDraw> draws, int vocabulary);

}  // namespace turing::cuda
