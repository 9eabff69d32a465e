#include "base/file.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstring>

#include "base/error.hpp"
#include "base/platform.hpp"
#include "base/uncached_reader.hpp"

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
  modified_ = modification_time(status);
}

File::File(const File& whole, uint64_t offset, uint64_t size, const std::string& name)
    : path_(whole.path_.string() + "/" + name),
      descriptor_(fcntl(whole.descriptor_, F_DUPFD_CLOEXEC, 0)),
      start_(whole.start_ + offset),
      size_(size) {
  if (descriptor_ < 0) fail("cannot open {}: {}", path_.string(), std::strerror(errno));
  modified_ = whole.modified_;
}

File::~File() { close(descriptor_); }

bool File::has_changed() const {
  struct stat status {};
  return fstat(descriptor_, &status) != 0 || static_cast<uint64_t>(status.st_size) != size_ ||
         modification_time(status) != modified_;
}

void File::bypass_cache() const {
  if (uncached_ == nullptr) uncached_ = std::make_unique<UncachedReader>(*this);
}

void File::read(uint64_t offset, std::span<std::byte> out) const {
  if (uncached_ != nullptr && offset <= size_ && out.size() <= size_ - offset)
    return uncached_->read(offset, out);
  while (!out.empty()) {
    const size_t wanted = std::min<uint64_t>(out.size(), size_ - std::min(offset, size_));
    const ssize_t count = pread(descriptor_, out.data(), wanted, static_cast<off_t>(start_ + offset));
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) fail("cannot read {}: {}", path_.string(), std::strerror(errno));
    if (count == 0) fail("{} is truncated: it ends before byte {}", path_.string(), offset + out.size());
    offset += count;
    out = out.subspan(count);
  }
  // Otherwise a model could be made of old weights and new.
  struct stat status {};
  if (fstat(descriptor_, &status) == 0 && modification_time(status) == modified_) return;
  if (static_cast<uint64_t>(status.st_size) < start_ + size_) fail("{} is truncated", path_.string());
  fail("{} was changed while in use; replace a model by renaming another onto it", path_.string());
}

bool is_present(const std::filesystem::path& path) {
  std::error_code absent;
  return exists(symlink_status(path, absent));
}

std::string read_file(const File& file, uint64_t max_bytes) {
  if (file.size() > max_bytes)
    fail("{} has {} bytes; the limit is {}", file.path().string(), file.size(), max_bytes);
  std::string text(file.size(), '\0');
  file.read(0, std::as_writable_bytes(std::span(text)));
  return text;
}

std::string read_file(const std::filesystem::path& path, uint64_t max_bytes) {
  return read_file(File(path), max_bytes);
}

}  // namespace turing
