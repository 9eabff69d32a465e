#pragma once

#include <cuda_runtime.h>

// Takes the place of the stem's own header of this name, which holds the PTX.
namespace turing::stem {

inline uint4 load_vector(const uint4* from) { return *from; }

[[gnu::noinline]] inline void byte_mma(int (&sums)[4], uint4 a, uint32_t b0, uint32_t b1) {
  const emulator::Words* lanes = emulator::exchange({a.x, a.y, a.z, a.w, b0, b1});
  const int lane = threadIdx.x % 32;
  for (int i = 0; i < 4; ++i) {
    const emulator::Words* left = lanes + lane / 4 * 4;
    const emulator::Words* right = lanes + (lane % 4 * 2 + i % 2) * 4;
    for (int k = 0; k < 32; ++k) {
      const int holder = k / 4 % 4, half = k / 16, shift = k % 4 * 8;
      sums[i] += static_cast<int8_t>(left[holder][i / 2 + 2 * half] >> shift) *
                 static_cast<int8_t>(right[holder][4 + half] >> shift);
    }
  }
}

}  // namespace turing::stem
