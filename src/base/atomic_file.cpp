#include "base/atomic_file.hpp"

#include <fcntl.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <cstring>

#include "base/error.hpp"

namespace turing {
namespace {

namespace fs = std::filesystem;

// Negative where the system or the file system has no such files.
int open_unnamed([[maybe_unused]] const fs::path& folder) {
#ifdef O_TMPFILE
  // Only a link in /proc can give it a name later.
  if (access("/proc/self/fd", X_OK) == 0) return open(folder.c_str(), O_TMPFILE | O_WRONLY | O_CLOEXEC, 0666);
#endif
  return -1;
}

}  // namespace

AtomicFile::AtomicFile(const fs::path& path, std::span<const fs::path> inputs) : path_(path) {
  std::error_code error;
  if (const fs::file_status status = fs::status(path, error); exists(status) && !is_regular_file(status))
    fail("cannot write {}: it is not a regular file", path.string());
  for (const fs::path& input : inputs) {
    if (equivalent(path, input, error)) fail("cannot write {}: it is also being read", path.string());
  }
  partial_ = fs::path(path) += fmt::format(".{}.partial", getpid());
  descriptor_ = open_unnamed(absolute(path).parent_path());
  is_named_ = descriptor_ < 0;
  if (is_named_) descriptor_ = open(partial_.c_str(), O_CREAT | O_EXCL | O_WRONLY | O_CLOEXEC, 0666);
  if (descriptor_ < 0) fail_with(errno);
}

AtomicFile::~AtomicFile() {
  close(descriptor_);
  if (is_named_) unlink(partial_.c_str());
}

void AtomicFile::reserve(uint64_t bytes) {
  struct statvfs disk {};
  if (fstatvfs(descriptor_, &disk) == 0 && disk.f_blocks > 0 && bytes / disk.f_frsize > disk.f_bavail) {
    fail("cannot write {}: it needs {} MiB, but the disk has {} MiB free", path_.string(), bytes >> 20,
         uint64_t{disk.f_bavail} * disk.f_frsize >> 20);
  }
  if (ftruncate(descriptor_, static_cast<off_t>(bytes)) != 0) fail_with(errno);
}

void AtomicFile::write(uint64_t offset, std::span<const std::byte> bytes) const {
  while (!bytes.empty()) {
    const ssize_t count = pwrite(descriptor_, bytes.data(), bytes.size(), static_cast<off_t>(offset));
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) fail_with(errno);
    offset += count;
    bytes = bytes.subspan(count);
  }
}

void AtomicFile::flush() const {
  if (fsync(descriptor_) != 0) fail_with(errno);
}

void AtomicFile::commit() {
  flush();
  if (!is_named_) {  // a link cannot replace a file, as renaming does
    const std::string self = fmt::format("/proc/self/fd/{}", descriptor_);
    if (linkat(AT_FDCWD, self.c_str(), AT_FDCWD, partial_.c_str(), AT_SYMLINK_FOLLOW) != 0) fail_with(errno);
    is_named_ = true;
  }
  if (std::rename(partial_.c_str(), path_.c_str()) != 0) fail_with(errno);
  is_named_ = false;
}

void AtomicFile::fail_with(int error) const {
  fail("cannot write {}: {}", path_.string(), std::strerror(error));
}

}  // namespace turing
