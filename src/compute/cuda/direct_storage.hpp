#pragma once

#include <unistd.h>

#include <cstdint>
#include <cstdlib>
#include <string_view>

#include "base/error.hpp"

namespace turing::cuda {

// Which matrices go from the disk to the GPU through cuFile, and so never pass through the system's cache.
enum class DirectStorage : uint8_t { kNever, kWhereFaster, kAlways };

// Without the nvidia-fs driver cuFile usually copies through the host, more slowly than the uploader does.
inline DirectStorage direct_storage() {
  const char* setting = std::getenv("TURING_CUFILE");
  const std::string_view word = setting != nullptr ? setting : "";
  if (word == "on") return DirectStorage::kAlways;
  if (word == "off") return DirectStorage::kNever;
  if (!word.empty()) fail("TURING_CUFILE must be on or off");
  return access("/dev/nvidia-fs0", F_OK) == 0 ? DirectStorage::kWhereFaster : DirectStorage::kNever;
}

}  // namespace turing::cuda
