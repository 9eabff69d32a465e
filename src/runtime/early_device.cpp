#include "runtime/early_device.hpp"

#include <filesystem>

#include "compute/cuda/cuda_backend.hpp"

namespace turing {

bool has_nvidia_driver() {
  std::error_code unreadable;
  return std::filesystem::exists("/dev/nvidiactl", unreadable);
}

std::jthread start_device(const RuntimeOptions& options) {
  if (options.device == Device::kCpu || !has_nvidia_driver()) return {};
  return std::jthread([] {
    try {
      make_cuda_backend();
    } catch (const std::exception&) {
      return;  // the next attempt fails in the same way
    }
  });
}

}  // namespace turing
