#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <span>
#include <string>

namespace turing {

// A regular file, open for reading from any number of threads. Reads copy rather than map, so a file
// that shrinks is an error instead of a signal, and its pages never count as the process's memory.
class File {
 public:
  explicit File(std::filesystem::path path);
  File(const File&) = delete;
  File& operator=(const File&) = delete;
  ~File();

  const std::filesystem::path& path() const { return path_; }
  uint64_t size() const { return size_; }

  // Fills all of `out` or fails.
  void read(uint64_t offset, std::span<std::byte> out) const;

 private:
  std::filesystem::path path_;
  int descriptor_;
  uint64_t size_ = 0;
};

// A broken link counts, so that opening it reports it instead of its being passed over.
bool is_present(const std::filesystem::path& path);

// A whole file; one larger than `max_bytes` is refused before it is read.
std::string read_file(const std::filesystem::path& path, uint64_t max_bytes);

}  // namespace turing
