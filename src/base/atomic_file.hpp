#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <span>

namespace turing {

// A file that takes its name only once it is whole and on the disk. Until then it has no name at all, so
// even a killed process leaves nothing behind; where the file system cannot do that, it is
// "NAME.PID.partial".
class AtomicFile {
 public:
  // Fails if `path` is anything but a regular file or absent, or is one of `inputs` under any name.
  // A link is replaced, not followed.
  explicit AtomicFile(const std::filesystem::path& path, std::span<const std::filesystem::path> inputs = {});
  AtomicFile(const AtomicFile&) = delete;
  AtomicFile& operator=(const AtomicFile&) = delete;
  ~AtomicFile();

  // Sets the size, with zeros, and fails now rather than later if the disk has no room.
  void reserve(uint64_t bytes);
  // From any number of threads.
  void write(uint64_t offset, std::span<const std::byte> bytes) const;
  // Waits for the disk, as `commit` does. Files that belong together all do so before the first commits.
  void flush() const;
  // Replaces whatever had the name.
  void commit();

 private:
  [[noreturn]] void fail_with(int error) const;

  std::filesystem::path path_;
  std::filesystem::path partial_;
  int descriptor_ = -1;
  bool is_named_ = false;  // as `partial_`
};

}  // namespace turing
