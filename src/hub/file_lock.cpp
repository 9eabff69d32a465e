#include "hub/file_lock.hpp"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <chrono>
#include <cstring>
#include <thread>

#include "base/error.hpp"

namespace turing::hub {

FileLock::FileLock(const std::filesystem::path& path, FunctionRef<void()> while_waiting) {
  std::filesystem::create_directories(path.parent_path());
  while (!try_lock(path)) {
    while_waiting();
    std::this_thread::sleep_for(std::chrono::milliseconds(100));
  }
}

FileLock::~FileLock() { close(descriptor_); }

bool FileLock::try_lock(const std::filesystem::path& path) {
  descriptor_ = ::open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC | O_NOFOLLOW, 0664);
  if (descriptor_ < 0) fail("cannot open {}: {}", path.string(), std::strerror(errno));
  const int failure = flock(descriptor_, LOCK_EX | LOCK_NB) == 0 ? 0 : errno;
  // A holder may delete the file as it lets go, and a lock on a deleted file excludes nobody.
  struct stat status {};
  if (failure == 0 && fstat(descriptor_, &status) == 0 && status.st_nlink > 0) return true;
  close(descriptor_);
  if (failure != 0 && failure != EWOULDBLOCK)
    fail("cannot lock {}: {}", path.string(), std::strerror(failure));
  return false;
}

}  // namespace turing::hub
