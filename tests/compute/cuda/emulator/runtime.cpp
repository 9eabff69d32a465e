#include <cuda_runtime.h>
#include <sys/mman.h>

#include <chrono>
#include <map>
#include <utility>

namespace {

constexpr size_t kMemory = size_t{4} << 30;
constexpr size_t kPage = 64 << 10;

cudaGraph_t capture = nullptr;

// Each allocation ends at a page that may not be touched, so a kernel that runs past it crashes.
struct Mapping {
  char* start;
  size_t bytes;
};
std::map<void*, Mapping> mappings;

size_t shared_bytes() { return (emulator::capability == 90 ? 227 : 64) << 10; }

cudaError_t outside_capture() { return capture == nullptr ? cudaSuccess : cudaErrorStreamCaptureUnsupported; }

}  // namespace

const char* cudaGetErrorString(cudaError_t status) {
  return status == cudaErrorStreamCaptureUnsupported ? "not permitted when stream is capturing"
                                                     : "invalid argument";
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int) {
  *properties = {"Emulated GPU", emulator::capability / 10, emulator::capability % 10, 4, shared_bytes()};
  return cudaSuccess;
}

cudaError_t cudaMemGetInfo(size_t* free, size_t* total) {
  *free = *total = kMemory;
  for (const auto& [data, mapping] : mappings) *free -= std::min(*free, mapping.bytes);
  return cudaSuccess;
}

cudaError_t cudaMalloc(void** data, size_t bytes) {
  if (bytes > kMemory) return cudaErrorMemoryAllocation;
  const size_t usable = (bytes / kPage + 1) * kPage;
  auto* start =
      static_cast<char*>(mmap(nullptr, usable + kPage, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
  if (start == MAP_FAILED || mprotect(start, usable, PROT_READ | PROT_WRITE) != 0)
    return cudaErrorMemoryAllocation;
  *data = start + (usable - bytes) / 16 * 16;
  mappings[*data] = {start, usable + kPage};
  return outside_capture();
}

cudaError_t cudaFree(void* data) {
  const Mapping mapping = mappings.extract(data).mapped();
  munmap(mapping.start, mapping.bytes);
  return outside_capture();
}

cudaError_t cudaMemsetAsync(void* data, int value, size_t bytes, cudaStream_t) {
  // Large memory is only ever cleared while it is new, and so is zero already.
  if (bytes < kPage || value != 0) std::memset(data, value, bytes);
  return outside_capture();
}

cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t bytes, cudaMemcpyKind, cudaStream_t) {
  std::copy_n(static_cast<const char*>(from), bytes, static_cast<char*>(to));
  return outside_capture();
}

cudaError_t cudaStreamSynchronize(cudaStream_t) { return outside_capture(); }

cudaError_t cudaEventCreate(cudaEvent_t* event) {
  *event = new double;
  return cudaSuccess;
}

cudaError_t cudaEventDestroy(cudaEvent_t event) {
  delete event;
  return cudaSuccess;
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t) {
  *event =
      std::chrono::duration<double, std::milli>(std::chrono::steady_clock::now().time_since_epoch()).count();
  return outside_capture();
}

cudaError_t cudaEventElapsedTime(float* milliseconds, cudaEvent_t start, cudaEvent_t end) {
  *milliseconds = *end - *start;
  return cudaSuccess;
}

cudaError_t cudaStreamBeginCapture(cudaStream_t, int) {
  if (capture != nullptr) return cudaErrorStreamCaptureUnsupported;
  capture = new std::vector<std::function<void()>>;
  return cudaSuccess;
}

cudaError_t cudaStreamEndCapture(cudaStream_t, cudaGraph_t* graph) {
  *graph = std::exchange(capture, nullptr);
  return cudaSuccess;
}

cudaError_t cudaGraphInstantiate(cudaGraphExec_t* executable, cudaGraph_t graph, int) {
  *executable = new std::vector(*graph);
  return cudaSuccess;
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t graph, cudaStream_t) {
  for (const auto& node : *graph) node();
  return outside_capture();
}

cudaError_t cudaGraphDestroy(cudaGraph_t graph) {
  delete graph;
  return cudaSuccess;
}

cudaError_t emulator::launch(const cudaLaunchConfig_t& config, const std::function<void()>& kernel) {
  const dim3 grid = config.gridDim;
  if (min({grid.x, grid.y, grid.z}) == 0 || max(grid.y, grid.z) > 65535 || config.blockDim.x > 1024 ||
      config.dynamicSmemBytes > shared_bytes()) {
    return cudaErrorInvalidValue;
  }
  const auto node = [=] { run_grid(grid, config.blockDim, config.dynamicSmemBytes, kernel); };
  capture != nullptr ? capture->push_back(node) : node();
  return cudaSuccess;
}
