#include "compute/cuda/kernels/intrinsics.cuh"

namespace turing::cuda {
namespace {

float second_of(Pair pair) { return first_of(pair >> 16); }
float dot(Pair a, Pair b) { return first_of(a) * first_of(b) + second_of(a) * second_of(b); }

}  // namespace

Pair to_pair(float first, float second) {
  return static_cast<Pair>(to_half(first)) | static_cast<Pair>(to_half(second)) << 16;
}

Pair multiply_add_pairs(Pair a, Pair b, Pair c) {
  return to_pair(first_of(a) * first_of(b) + first_of(c), second_of(a) * second_of(b) + second_of(c));
}

uint32_t largest_of_lanes(uint32_t value) {
  const emulator::Words* lanes = emulator::exchange({value});
  return (*std::max_element(lanes, lanes + 32))[0];
}

Pair transposed(Pair pair) {
  const emulator::Words* lanes = emulator::exchange({pair});
  const int row = threadIdx.x % 32 / 4, column = threadIdx.x % 4 * 2;
  const auto at = [&](int r, int c) { return lanes[4 * r + c / 2][0] >> c % 2 * 16 & 0xffff; };
  return at(column, row) | at(column + 1, row) << 16;
}

void mma(float (&sums)[4], uint4 a, Pair b0, Pair b1) {
  const emulator::Words* lanes = emulator::exchange({a.x, a.y, a.z, a.w, b0, b1});
  const int lane = threadIdx.x % 32;
  if (lane == emulator::faulty_lane) return;
  for (int i = 0; i < 4; ++i) {
    const emulator::Words* left = lanes + lane / 4 * 4;
    const emulator::Words* right = lanes + (lane % 4 * 2 + i % 2) * 4;
    for (int k = 0; k < 4; ++k)
      sums[i] += dot(left[k][i / 2], right[k][4]) + dot(left[k][i / 2 + 2], right[k][5]);
  }
}

void mma_bytes(int (*sums)[2], int sides, bool is_signed, const uint32_t* a, uint32_t b) {
  const emulator::Words* lanes = emulator::exchange({a[0], a[sides - 1], b});
  const int lane = threadIdx.x % 32;
  if (lane == emulator::faulty_lane) return;
  for (int i = 0; i < 2 * sides; ++i) {
    const emulator::Words* left = lanes + lane / 4 * 4;
    const emulator::Words* right = lanes + (lane % 4 * 2 + i % 2) * 4;
    for (int k = 0; k < 16; ++k) {
      const auto x = static_cast<uint8_t>(left[k / 4][i / 2] >> k % 4 * 8);
      const auto y = static_cast<uint8_t>(right[k / 4][2] >> k % 4 * 8);
      sums[i / 2][i % 2] += (is_signed && x > 127 ? x - 256 : x) * y;
    }
  }
}

void mma_from_shared(float (*sums)[4], int groups, uint4 a, const uint4* b) {
  const int lane = threadIdx.x % 32;
  const emulator::Words* left = emulator::exchange({a.x, a.y, a.z, a.w}) + lane / 4 * 4;
  if (lane == emulator::faulty_lane) return;
  const uint4* shared = dynamic_shared<uint4>();
  for (int group = 0; group < groups; ++group) {
    for (int i = 0; i < 4; ++i) {
      const int token = lane % 4 * 2 + i % 2, index = b - shared + group * 128 + token * 8;
      const auto b0 = std::bit_cast<std::array<Pair, 4>>(shared[index ^ token]);
      const auto b1 = std::bit_cast<std::array<Pair, 4>>(shared[(index + 1) ^ token]);
      for (int k = 0; k < 4; ++k)
        sums[group][i] += dot(left[k][i / 2], b0[k]) + dot(left[k][i / 2 + 2], b1[k]);
    }
  }
}

}  // namespace turing::cuda
