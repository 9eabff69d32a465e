#include "compute/cuda/device.hpp"

#include "base/error.hpp"

namespace turing::cuda {

void check(cudaError_t status) {
  if (status == cudaErrorNoKernelImageForDevice)
    fail("the CUDA module was built for another GPU; build it again here");
  if (status != cudaSuccess) fail("CUDA: {}", cudaGetErrorString(status));
}

Event make_event(unsigned flags) {
  cudaEvent_t event = nullptr;
  check(cudaEventCreateWithFlags(&event, flags));
  return Event(event);
}

Stream make_urgent_stream() {
  cudaStream_t stream = nullptr;
  check(cudaStreamCreateWithPriority(&stream, cudaStreamNonBlocking, -1));
  return Stream(stream);
}

PinnedMemory allocate_pinned(size_t bytes) {
  void* data = nullptr;
  check(cudaMallocHost(&data, bytes));
  return PinnedMemory(static_cast<std::byte*>(data));
}

DeviceMemory::DeviceMemory(size_t bytes, cudaStream_t stream) : bytes_(bytes) {
  if (bytes == 0) return;
  void* data = nullptr;
  const cudaError_t status = cudaMalloc(&data, bytes);
  if (status == cudaErrorMemoryAllocation) fail("the GPU has no room for another {} MiB", (bytes >> 20) + 1);
  check(status);
  data_.reset(data);
  check(cudaMemsetAsync(data, 0, bytes, stream));
}

Device::Device() {
  cudaDeviceProp properties{};
  const cudaError_t status = cudaGetDeviceProperties(&properties, 0);
  if (status == cudaErrorInsufficientDriver)
    fail("no NVIDIA driver for CUDA {} is installed", CUDART_VERSION / 1000);
  if (status == cudaErrorNoDevice) fail("no NVIDIA GPU is visible");
  check(status);
  capability = properties.major * 10 + properties.minor;
  if (capability < 75) {
    fail("{} has compute capability {}.{}; the least is 7.5", properties.name, properties.major,
         properties.minor);
  }
  name = properties.name;
  shared_bytes = static_cast<int>(properties.sharedMemPerBlockOptin);
  multiprocessors = properties.multiProcessorCount;
  cache_bytes = properties.l2CacheSize;
  check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
}

Device::~Device() { cudaStreamDestroy(stream); }

bool Device::prepare(const void* kernel) const {
  cudaFuncAttributes attributes{};
  check(cudaFuncGetAttributes(&attributes, kernel));
  const int dynamic_bytes = shared_bytes - static_cast<int>(attributes.sharedSizeBytes);
  check(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, dynamic_bytes));
  return attributes.ptxVersion >= 90;
}

}  // namespace turing::cuda
