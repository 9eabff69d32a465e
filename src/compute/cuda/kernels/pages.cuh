#pragma once

#include "compute/cuda/kernels/common.cuh"

// A head's page lies in the order that `mma` wants it, so a warp loads it straight into registers, 16
// bytes a lane.
namespace turing::cuda {

// The head's keys; its values follow them.
__device__ inline uint16_t* page_of(const Pages& pages, int page, int head) {
  return pages.data + (static_cast<size_t>(page) * pages.heads + head) * 2 * kPageTokens * pages.stored_width;
}

// [feature / 16][token / 16][lane]: four features of two tokens that are 8 apart.
__device__ inline int key_offset(unsigned token, unsigned feature) {
  const unsigned lane = token % 8 * 4 + feature / 4 % 4;
  return ((feature / 16 * 2 + token / 16) * kLanes + lane) * 8 + token / 8 % 2 * 4 + feature % 4;
}

// [feature / 8][lane]: one feature of four pairs of tokens that are 8 apart.
__device__ inline int value_offset(unsigned token, unsigned feature) {
  return (feature * 4 + token / 2 % 4) * 8 + token / 8 * 2 + token % 2;
}

}  // namespace turing::cuda
