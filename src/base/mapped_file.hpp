#pragma once

#include <cstddef>
#include <memory>

#include "base/file.hpp"

namespace turing {

// A whole file in memory, read-only and shared with the system's cache. If the file shrinks or the disk
// fails, reading gives zeros instead of a signal: call `check_intact` before trusting what was read.
// A file that is deleted, or has another renamed onto it, stays as it was.
class MappedFile {
 public:
  explicit MappedFile(std::shared_ptr<const File> file);
  MappedFile(const MappedFile&) = delete;
  MappedFile& operator=(const MappedFile&) = delete;
  ~MappedFile();

  const std::byte* data() const { return static_cast<const std::byte*>(data_); }
  const File& file() const { return *file_; }

  // Fails if a read has failed, or if the file has been written to since it was opened.
  void check_intact() const;

 private:
  std::shared_ptr<const File> file_;
  void* data_;
  int guard_;
};

}  // namespace turing
