#pragma once

#include <sys/types.h>

#include <cstddef>

namespace turing::cuda {

// The calls of NVIDIA's libcufile that loading makes. They are declared here, so a build needs no cufile.h.
struct CuFile {
  struct Status {
    int error;  // 0 for success
    int driver_error;
  };

  struct Description {
    int kind = 1;  // a Linux descriptor
    union {
      int descriptor;
      void* windows_handle;
    };
    const void* user_space_operations = nullptr;
  };

  Status (*register_file)(void** handle, Description* file);
  void (*release_file)(void* handle);
  Status (*register_buffer)(const void* base, size_t bytes, int flags);
  Status (*release_buffer)(const void* base);
  // Returns once the bytes are on the device, with their number; negative on failure.
  ssize_t (*read)(void* handle, void* base, size_t bytes, off_t file_offset, off_t buffer_offset);
};

// Null without the library, or when it cannot start. The first call takes most of a second.
const CuFile* open_cufile();

}  // namespace turing::cuda
