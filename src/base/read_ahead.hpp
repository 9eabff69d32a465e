#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "base/file.hpp"

namespace turing {

// Brings parts of files into the system's cache, in order, on threads of its own that mostly sleep. It is
// only a hint: what cannot be read is left for the real reader to report.
class ReadAhead {
 public:
  struct Extent {
    std::shared_ptr<const File> file;
    uint64_t offset;
    uint64_t bytes;
  };

  explicit ReadAhead(const std::vector<Extent>& extents);
  // Stops early.
  ~ReadAhead();

 private:
  struct Readers;
  std::unique_ptr<Readers> readers_;
};

}  // namespace turing
