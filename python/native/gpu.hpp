#pragma once

#include <bit>
#include <map>
#include <stdexcept>
#include <tuple>

#include "arrays.hpp"
#include "stem/cuda/embed.hpp"

// The module's way to the CUDA kernel, if it was built. The GPU that a call names must be the current one.
namespace turing::python {

// A GPU's index, a cudaStream_t, and a function from a count of bytes to a uint8 array there. The array is
// dropped once the work is enqueued, so only later work of that stream may use its memory again.
using OnGpu = std::tuple<int, uintptr_t, nb::callable>;

#ifdef TURING_STEM_CUDA

inline constexpr bool kHasCuda = true;

inline const stem::Gpu& gpu_at(int index) {
  static std::map<int, stem::Gpu> opened;  // under the GIL
  if (!opened.contains(index)) opened[index] = stem::open_gpu(index);
  return opened[index];
}

// Why the kernel cannot run there, or nothing.
inline std::string gpu_obstacle(int index) {
  try {
    gpu_at(index);
    return "";
  } catch (const std::runtime_error& error) {
    return error.what();
  }
}

inline void enqueue(float* tokens, const stem::Images& images, const stem::Stem& stem, const OnGpu& where) {
  const int index = std::get<0>(where);
  const stem::Gpu& gpu = gpu_at(index);
  nb::ndarray<> scratch;
  const auto allocate = [&](size_t bytes) {
    const nb::gil_scoped_acquire locked;
    scratch = nb::cast<nb::ndarray<>>(std::get<2>(where)(bytes), false);
    checked<uint8_t>("scratch", Array(scratch), index, {static_cast<int64_t>(bytes)});
    return scratch.data();
  };
  const nb::gil_scoped_release unlocked;  // a launch waits when the stream's queue is full
  stem::embed_on_gpu(tokens, images, stem, gpu, {std::bit_cast<void*>(std::get<1>(where)), allocate});
}

#else

inline constexpr bool kHasCuda = false;

inline std::string gpu_obstacle(int) { return "lumenbridge was built without CUDA"; }

inline void enqueue(float*, const stem::Images&, const stem::Stem&, const OnGpu&) { refuse(gpu_obstacle(0)); }

#endif

}  // namespace turing::python
