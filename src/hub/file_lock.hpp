#pragma once

#include <filesystem>

#include "base/function_ref.hpp"

namespace turing::hub {

// An exclusive flock(2), as huggingface_hub takes. It ends with the process, however that ends.
class FileLock {
 public:
  // `while_waiting` is called ten times a second for as long as another process holds the lock.
  explicit FileLock(
      const std::filesystem::path& path, FunctionRef<void()> while_waiting = [] {});
  FileLock(const FileLock&) = delete;
  FileLock& operator=(const FileLock&) = delete;
  ~FileLock();

 private:
  bool try_lock(const std::filesystem::path& path);

  int descriptor_ = -1;
};

}  // namespace turing::hub
