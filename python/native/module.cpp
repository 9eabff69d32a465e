// lumenbridge._native: the stem over DLPack arrays. It knows nothing of PyTorch.
#include <nanobind/stl/array.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <pthread.h>

#include <array>

#include "arrays.hpp"
#include "base/arithmetic.hpp"
#include "gpu.hpp"
#include "stem/stem.hpp"

namespace turing::python {
namespace {

constexpr int kMaxSide = 1 << 24, kMaxThreads = 1024, kMaxGpus = 1024;

// A child inherits OpenMP's record of its threads but not the threads, and would wait for them for ever.
bool forked = false;

// These are PyTorch's own threads, since both use one OpenMP library. A second pool would spin against them.
void run_on_openmp(int count, FunctionRef<void(int)> work) {
#pragma omp parallel for num_threads(count) if (count > 1)
  for (int index = 0; index < count; ++index) work(index);
}

int within(const std::string& name, int64_t value, int least, int most) {
  if (value < least || value > most) {
    refuse(name + " must be from " + std::to_string(least) + " to " + std::to_string(most) + ", not " +
           std::to_string(value));
  }
  return static_cast<int>(value);
}

const stem::Kernels& choose_kernels(const std::string& name) {
  std::string names;
  for (const stem::Kernels* kernels : stem::runnable_kernels()) {
    if (name.empty() || name == kernels->name) return *kernels;
    names += (names.empty() ? "" : ", ") + std::string(kernels->name);
  }
  refuse("TURING_ISA is \"" + name + "\", but this processor runs only " + names);
}

nb::list instruction_sets() {
  nb::list names;
  for (const stem::Kernels* kernels : stem::runnable_kernels()) names.append(kernels->name);
  return names;
}

stem::Layer layer_of(const std::string& name, const Array& weights, const Array& scales, int device,
                     bool bytes, int inputs, int outputs) {
  if (!bytes) return {checked<float>(name, weights, device, {inputs, outputs})};
  return {checked<int8_t>(name, weights, device, {divide_up(inputs, 4), outputs, 4}),
          checked<float>(name + "_scale", scales, device, {outputs})};
}

stem::Images images_of(const Array& pixels, int device, const stem::Stem& stem) {
  const stem::Images images{
      .pixels = checked<float>("pixels", pixels, device, {kAny, stem::kPlanes, kAny, kAny}),
      .count = pixels.shape_ptr()[0],
      .height = within("the images' height", pixels.shape_ptr()[2], 0, kMaxSide),
      .width = within("the images' width", pixels.shape_ptr()[3], 0, kMaxSide)};
  const int least = stem.kernel - 2 * stem.padding;
  if (std::min(images.height, images.width) < least) {
    refuse("pixels must be at least " + shape_text({least, least}) + " to hold a patch, not " +
           shape_text({images.height, images.width}));
  }
  return images;
}

void embed(const nb::ndarray<>& tokens, const Array& pixels, const Array& colour, const Array& depthwise,
           const Array& pointwise, const Array& bias, const Array& norm_weight, const Array& norm_bias,
           const Array& gain, const Array& depthwise_scale, const Array& pointwise_scale,
           const std::array<int64_t, stem::kPlanes>& ranks, int64_t kernel, int64_t stride, int64_t padding,
           float epsilon, int64_t threads, const std::string& isa, const std::optional<OnGpu>& gpu) {
  const int device = gpu ? within("the GPU's index", std::get<0>(*gpu), 0, kMaxGpus) : kCpu;
  stem::Stem stem{.stride = within("stride", stride, 1, stem::kMaxKernel),
                  .kernel = within("kernel", kernel, 1, stem::kMaxKernel),
                  .padding = within("padding", padding, 0, static_cast<int>((kernel - 1) / 2)),
                  .bias = checked<float>("bias", bias, device, {kAny}),
                  .epsilon = epsilon};
  stem.width = within("the width", bias.shape_ptr()[0], 1, kMaxSide);
  int features = 0;
  for (int plane = 0; plane < stem::kPlanes; ++plane) {
    stem.ranks[plane] = within("a rank", ranks[plane], 1, stem::kMaxFeatures / stem::kPlanes);
    features += stem.ranks[plane];
  }
  const bool bytes = gain.is_valid();
  if (bytes) stem.gain = checked<float>("gain", gain, device, {1});
  if (colour.is_valid())
    stem.colour = checked<float>("colour", colour, device, {stem::kPlanes, stem::kPlanes});
  stem.depthwise =
      layer_of("depthwise", depthwise, depthwise_scale, device, bytes, stem.kernel * stem.kernel, features);
  stem.pointwise = layer_of("pointwise", pointwise, pointwise_scale, device, bytes, features, stem.width);
  if (norm_weight.is_valid() || norm_bias.is_valid()) {
    stem.norm_weight = checked<float>("norm_weight", norm_weight, device, {stem.width});
    stem.norm_bias = checked<float>("norm_bias", norm_bias, device, {stem.width});
  }

  const stem::Images images = images_of(pixels, device, stem);
  const int64_t patches = int64_t{stem.patches_along(images.height)} * stem.patches_along(images.width);
  checked<float>("tokens", Array(tokens), device, {images.count, patches, stem.width});
  if (gpu) return enqueue(static_cast<float*>(tokens.data()), images, stem, *gpu);

  const stem::Kernels& kernels = choose_kernels(isa);
  const int team_size = forked ? 1 : static_cast<int>(std::clamp<int64_t>(threads, 1, kMaxThreads));

  const nb::gil_scoped_release unlocked;
  stem::embed(static_cast<float*>(tokens.data()), images, stem, kernels, {team_size, &run_on_openmp});
}

}  // namespace
}  // namespace turing::python

NB_MODULE(_native, module) {
  using namespace nanobind::literals;
  pthread_atfork(nullptr, nullptr, [] { turing::python::forked = true; });
  module.def("instruction_sets", turing::python::instruction_sets);
  module.def("embed", turing::python::embed, "tokens"_a.noconvert(), "pixels"_a, "colour"_a.none(),
             "depthwise"_a, "pointwise"_a, "bias"_a, "norm_weight"_a.none(), "norm_bias"_a.none(),
             "gain"_a.none(), "depthwise_scale"_a.none(), "pointwise_scale"_a.none(), "ranks"_a, "kernel"_a,
             "stride"_a, "padding"_a, "epsilon"_a, "threads"_a, "isa"_a, "gpu"_a = nanobind::none());
  module.def("gpu_obstacle", turing::python::gpu_obstacle, "index"_a);
  module.attr("HAS_CUDA") = turing::python::kHasCuda;
}
