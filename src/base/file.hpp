#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <map>
#include <memory>
#include <span>
#include <string>

namespace turing {

class UncachedReader;

// A regular file, open for reading from any number of threads. Reads copy rather than map, so a file
// that shrinks is an error instead of a signal, and its pages never count as the process's memory.
class File {
 public:
  explicit File(std::filesystem::path path);
  // Some bytes of `whole`, as if they were a file called `name` inside it.
  File(const File& whole, uint64_t offset, uint64_t size, const std::string& name);
  File(const File&) = delete;
  File& operator=(const File&) = delete;
  ~File();

  const std::filesystem::path& path() const { return path_; }
  uint64_t size() const { return size_; }
  // Of the whole file, for mapping it.
  int descriptor() const { return descriptor_; }
  // Whether a whole file has been written to since it was opened.
  bool has_changed() const;

  // Fills all of `out` or fails.
  void read(uint64_t offset, std::span<std::byte> out) const;
  // Has later reads of a whole file leave the system's cache as it is. No other thread may be reading.
  void bypass_cache() const;

 private:
  std::filesystem::path path_;
  int descriptor_;
  uint64_t start_ = 0;
  uint64_t size_ = 0;
  int64_t modified_ = 0;
  mutable std::unique_ptr<UncachedReader> uncached_;
};

using NamedFiles = std::map<std::string, std::shared_ptr<const File>, std::less<>>;

// A broken link counts, so that opening it reports it instead of its being passed over.
bool is_present(const std::filesystem::path& path);

// A whole file; one larger than `max_bytes` is refused before it is read.
std::string read_file(const File& file, uint64_t max_bytes);
std::string read_file(const std::filesystem::path& path, uint64_t max_bytes);

}  // namespace turing
