#pragma once

#include "base/file.hpp"

namespace turing {

// Reads a whole file past the system's cache, which would hold a second copy of what a budget has counted
// once. Such reads must be aligned and are slow to start, so each thread reads through two windows of its
// own.
class UncachedReader {
 public:
  static constexpr size_t kWindowBytes = 1 << 20;

  explicit UncachedReader(const File& file);
  UncachedReader(const UncachedReader&) = delete;
  UncachedReader& operator=(const UncachedReader&) = delete;
  ~UncachedReader();

  // The bytes lie within the file. Fails if it has changed since it was opened.
  void read(uint64_t offset, std::span<std::byte> out) const;

 private:
  struct Window;

  const Window& window_at(uint64_t offset, size_t wanted) const;

  const File& file_;
  uint64_t identity_;  // which no later reader has, unlike an address
  int direct_;         // -1 where the file system must cache, and is told to forget instead
};

}  // namespace turing
