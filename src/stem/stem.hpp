#pragma once

#include <cstdint>
#include <span>

#include "base/function_ref.hpp"

// Pixels to tokens: a colour mix, strided depthwise filters, a pointwise layer and LayerNorm, in one pass.
namespace turing::stem {

inline constexpr int kPlanes = 3;
// Within these, no sum of products of bytes passes 32 bits.
inline constexpr int kMaxKernel = 128, kMaxFeatures = 1 << 16;

// Weights are read where they lie, so no packed copy can go stale.
struct Layer {
  // Floats are [inputs, outputs]. Bytes, from -127 to 127, are [inputs / 4 rounded up, outputs, 4].
  const void* weights = nullptr;
  const float* scales = nullptr;  // [outputs], which multiply the sums of bytes; null for floats
};

struct Stem {
  int stride = 0;
  int kernel = 0;
  int padding = 0;          // zeros on every side
  int ranks[kPlanes] = {};  // filters on each plane
  int width = 0;

  const float* colour = nullptr;  // [plane, colour]; null when the planes are the colours
  // With bytes, planes * gain are rounded and clamped, and so are a patch's features, in steps of their
  // largest / 127.
  const float* gain = nullptr;  // [1]; null for floats
  Layer depthwise;              // kernel^2 inputs; its outputs, the features, are those of each plane in turn
  Layer pointwise;
  const float* bias = nullptr;         // [width]
  const float* norm_weight = nullptr;  // [width]; null for no norm
  const float* norm_bias = nullptr;
  float epsilon = 0;

  // The patches along a side, which with its padding is at least a kernel long.
  int patches_along(int pixels) const { return (pixels + 2 * padding - kernel) / stride + 1; }
};

struct Images {
  const float* pixels;  // [count, kPlanes, height, width]
  int64_t count;
  int height;
  int width;
};

struct Strip;

struct Kernels {
  const char* name;
  void (*embed_strip)(const Strip& strip);
};

// Those that this processor can run, the fastest first.
std::span<const Kernels* const> runnable_kernels();

// The caller's threads. `run(count, work)` calls `work` once with each number below `count`, side by side
// if it can, and returns when all have.
struct Team {
  int size;
  FunctionRef<void(int count, FunctionRef<void(int)> work)> run;
};

// Writes [images.count, patches, stem.width], a row of patches after another. A token's bits depend on
// neither the team nor the rest of the batch.
void embed(float* tokens, const Images& images, const Stem& stem, const Kernels& kernels, const Team& team);

}  // namespace turing::stem
