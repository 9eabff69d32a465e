#include "stem/cuda/embed.hpp"

#include <stdexcept>

#include "stem/cuda/depthwise.cuh"
#include "stem/cuda/pack.cuh"
#include "stem/cuda/pointwise.cuh"

namespace turing::stem {
namespace {

constexpr int kMostPatches = 1 << 30;  // so that the kernel counts them in 32 bits

template <class Format, int Rounds>
__global__ void __launch_bounds__(kThreads, 1) embed_strip(const __grid_constant__ Job job) {
  using Layout = Shared<Format, Rounds>;
  Layout& shared = *cuda::dynamic_shared<Layout>();
  Inputs<Layout::kPatches> features{shared.tail()};
  if (Rounds == 1 && job.spilled_features != nullptr)
    features.data =
        job.spilled_features + static_cast<size_t>(blockIdx.x) * Layout::kPatches * job.feature_quads;

  const int first = blockIdx.x * Layout::kPatches;
  filter_strip(job, first, shared, features);
  __syncthreads();
  encode_features(job, shared, features);
  __syncthreads();
  project_strip(job, first, shared, features);
}

void check(cudaError_t status) {
  if (status == cudaSuccess) return;
  cudaGetLastError();
  throw std::runtime_error(cudaGetErrorString(status));
}

bool is_aligned(const void* address) { return reinterpret_cast<uintptr_t>(address) % sizeof(uint4) == 0; }

void launch(void (*kernel)(Job), const Job& job, int blocks, int threads, size_t shared_bytes, bool overlaps,
            void* stream) {
  cudaLaunchAttribute overlap{cudaLaunchAttributeProgrammaticStreamSerialization};
  overlap.val.programmaticStreamSerializationAllowed = 1;
  const cudaLaunchConfig_t config{dim3(blocks), dim3(threads),
                                  shared_bytes, static_cast<cudaStream_t>(stream),
                                  &overlap,     overlaps ? 1U : 0U};
  check(cudaLaunchKernelEx(&config, kernel, job));
}

// All but the places in shared and scratch memory.
template <class Format>
Job job_of(float* tokens, const Images& images, const Stem& stem) {
  Job job{.stem = stem, .images = images, .tokens = tokens};
  job.grid_rows = stem.patches_along(images.height);
  job.grid_columns = stem.patches_along(images.width);
  const int64_t patches = images.count * job.grid_rows * job.grid_columns;
  if (patches > kMostPatches) throw std::runtime_error("a call on a GPU takes at most 2^30 patches");
  job.patches = static_cast<int>(patches);
  job.aligned_pixels =
      is_aligned(images.pixels) && (stem.kernel | stem.stride | stem.padding | images.width) % 4 == 0;
  job.aligned_tokens = is_aligned(tokens) && stem.width % 4 == 0;

  for (const int rank : stem.ranks) {
    job.features += rank;
    job.depthwise.tiles += divide_up(rank, kTileOutputs);
  }
  job.feature_quads = round_up(job.features, kChunk) / 4;
  job.depthwise.steps = round_up(stem.kernel * stem.kernel, kChunk) / Format::kStepInputs;
  job.pointwise.tiles = round_up(stem.width, kWarpOutputs) / kTileOutputs;
  job.pointwise.steps = divide_up(job.features, Format::kStepInputs);
  job.last_pass = (stem.width - 1) / kPassOutputs * kPassOutputs;
  return job;
}

// Returns its bytes. With one pass over the filters, no window is staged once a feature is written, so they
// take the same place.
template <class Layout>
size_t lay_out_shared(Job& job, bool holds_features) {
  const int features = holds_features ? Layout::kPatches * job.feature_quads : 0;
  job.second_buffer = job.depthwise.tiles <= kWarps ? 0 : features;
  return sizeof(Layout) + std::max(features, job.second_buffer + Layout::kWindowVectors) * sizeof(uint4);
}

// Gives the packed weights their places, and `spilled` vectors of features theirs.
void place_scratch(Job& job, size_t spilled, FunctionRef<void*(size_t)> allocate) {
  const auto vectors = [](const PackedLayer& layer) {
    return static_cast<size_t>(layer.tiles) * layer.steps * kFragmentVectors;
  };
  const size_t finishes = (job.depthwise.tiles + job.pointwise.tiles) * kTileOutputs;
  auto* next = static_cast<uint4*>(
      allocate((vectors(job.depthwise) + vectors(job.pointwise) + finishes + spilled) * sizeof(uint4)));
  for (PackedLayer* layer : {&job.depthwise, &job.pointwise}) {
    layer->fragments = next;
    layer->finishes = reinterpret_cast<Finish*>(next + vectors(*layer));
    next += vectors(*layer) + layer->tiles * kTileOutputs;
  }
  if (spilled > 0) job.spilled_features = next;
}

template <class Format>
void embed_as(float* tokens, const Images& images, const Stem& stem, const Gpu& gpu, const Stream& stream) {
  using Short = Shared<Format, 1>;
  using Long = Shared<Format, 2>;
  Job job = job_of<Format>(tokens, images, stem);
  if (job.patches == 0) return;

  // Every strip reads all the weights, so one of twice the length takes only about half as long again.
  const auto waves = [&](int patches) { return divide_up(job.patches, patches * gpu.multiprocessors); };
  const bool is_long = 3 * waves(Long::kPatches) < 2 * waves(Short::kPatches) &&
                       lay_out_shared<Long>(job, true) <= gpu.shared_bytes;
  const bool spills = lay_out_shared<Short>(job, true) > gpu.shared_bytes;
  const size_t shared_bytes = is_long ? lay_out_shared<Long>(job, true) : lay_out_shared<Short>(job, !spills);
  const int strips = divide_up(job.patches, is_long ? Long::kPatches : Short::kPatches);
  place_scratch(job, spills ? static_cast<size_t>(strips) * Short::kPatches * job.feature_quads : 0,
                stream.allocate);

  // Only the second kernel may start early: all that came before the first is then done, the pixels too.
  launch(pack_weights<Format>, job, job.depthwise.tiles + job.pointwise.tiles, kPackWarps * kLanes, 0, false,
         stream.handle);
  launch(is_long ? embed_strip<Format, 2> : embed_strip<Format, 1>, job, strips, kThreads, shared_bytes,
         gpu.overlaps_kernels, stream.handle);
}

}  // namespace

Gpu open_gpu(int index) {
  cudaDeviceProp properties;
  check(cudaGetDeviceProperties(&properties, index));
  Gpu gpu{.multiprocessors = properties.multiProcessorCount,
          .shared_bytes = properties.sharedMemPerBlockOptin};
  for (const auto kernel :
       {embed_strip<Floats, 1>, embed_strip<Floats, 2>, embed_strip<Bytes, 1>, embed_strip<Bytes, 2>}) {
    const auto* entry = reinterpret_cast<const void*>(kernel);
    cudaFuncAttributes attributes{};
    check(cudaFuncGetAttributes(&attributes, entry));
    check(cudaFuncSetAttribute(entry, cudaFuncAttributeMaxDynamicSharedMemorySize, gpu.shared_bytes));
    gpu.overlaps_kernels = attributes.ptxVersion >= 90;
  }
  return gpu;
}

void embed_on_gpu(float* tokens, const Images& images, const Stem& stem, const Gpu& gpu,
                  const Stream& stream) {
  (stem.gain != nullptr ? embed_as<Bytes> : embed_as<Floats>)(tokens, images, stem, gpu, stream);
}

}  // namespace turing::stem
