#pragma once

#include <cuda_runtime.h>

#include <cstddef>
#include <memory>
#include <span>
#include <string>
#include <type_traits>

namespace turing::cuda {

// Fails with the runtime's own words.
void check(cudaError_t status);

template <auto Release>
struct Releaser {
  template <class Handle>
  void operator()(Handle handle) const {
    Release(handle);
  }
};

// One of the runtime's handles, and the call that ends its life.
template <class Handle, auto Release>
using Owned = std::unique_ptr<std::remove_pointer_t<Handle>, Releaser<Release>>;

using Event = Owned<cudaEvent_t, cudaEventDestroy>;
Event make_event(unsigned flags = cudaEventDisableTiming);

// A stream beside the device's own, whose kernels go first.
using Stream = Owned<cudaStream_t, cudaStreamDestroy>;
Stream make_urgent_stream();

// The host's memory, which kernels can read too.
using PinnedMemory = Owned<std::byte*, cudaFreeHost>;
PinnedMemory allocate_pinned(size_t bytes);

// Zeroed, for whatever is enqueued afterwards.
class DeviceMemory {
 public:
  DeviceMemory() = default;
  DeviceMemory(size_t bytes, cudaStream_t stream);

  template <class T>
  std::span<T> as() const {
    return {static_cast<T*>(data_.get()), bytes_ / sizeof(T)};
  }

 private:
  Owned<void*, cudaFree> data_;
  size_t bytes_ = 0;
};

// The first visible GPU, and the stream that all work but the fetching of experts goes through.
class Device {
 public:
  Device();
  Device(const Device&) = delete;
  ~Device();

  DeviceMemory allocate(size_t bytes) const { return {bytes, stream}; }
  void wait() const { check(cudaStreamSynchronize(stream)); }
  // Once for each kernel. True when it was compiled to wait for its inputs itself, and so may start early.
  bool prepare(const void* kernel) const;

  std::string name;
  int capability = 0;    // 90 for sm_90
  int shared_bytes = 0;  // the most for one block
  int multiprocessors = 0;
  int cache_bytes = 0;  // of the second level
  cudaStream_t stream = nullptr;
};

}  // namespace turing::cuda
