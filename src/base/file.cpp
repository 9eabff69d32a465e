#include "base/file.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>

#include "base/error.hpp"

namespace turing {

// Without O_NONBLOCK, opening a named pipe would wait for a writer.
File::File(std::filesystem::path path)
    : path_(std::move(path)), descriptor_(open(path_.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK)) {
  if (descriptor_ < 0) fail("cannot open {}: {}", path_.string(), std::strerror(errno));
  struct stat status {};
  if (fstat(descriptor_, &status) != 0 || !S_ISREG(status.st_mode)) {
    close(descriptor_);
    fail("{} is not a regular file", path_.string());
  }
  size_ = status.st_size;
}

File::~File() { close(descriptor_); }

void File::read(uint64_t offset, std::span<std::byte> out) const {
  while (!out.empty()) {
    const ssize_t count = pread(descriptor_, out.data(), out.size(), static_cast<off_t>(offset));
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) fail("cannot read {}: {}", path_.string(), std::strerror(errno));
    if (count == 0) fail("{} is truncated: it ends before byte {}", path_.string(), offset + out.size());
    offset += count;
    out = out.subspan(count);
  }
}

bool is_present(const std::filesystem::path& path) {
  std::error_code absent;
  return exists(symlink_status(path, absent));
}

std::string read_file(const std::filesystem::path& path, uint64_t max_bytes) {
  const File file(path);
  if (file.size() > max_bytes)
    fail("{} has {} bytes; the limit is {}", path.string(), file.size(), max_bytes);
  std::string text(file.size(), '\0');
  file.read(0, std::as_writable_bytes(std::span(text)));
  return text;
}

}  // namespace turing
