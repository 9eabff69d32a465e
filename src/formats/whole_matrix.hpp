#pragma once

#include <mutex>
#include <utility>
#include <vector>

#include "formats/matrix_source.hpp"

namespace turing {

// All of a source's bytes, which the first thread that asks for them reads.
class WholeMatrix {
 public:
  explicit WholeMatrix(MatrixSource source) : source_(std::move(source)) {}

  const std::byte* bytes() {
    const std::lock_guard lock(mutex_);
    if (bytes_.empty()) {
      std::vector<std::byte> bytes(source_.bytes());
      source_.read(0, source_.rows, bytes.data());
      bytes_ = std::move(bytes);
    }
    return bytes_.data();
  }

 private:
  MatrixSource source_;
  std::mutex mutex_;
  std::vector<std::byte> bytes_;
};

}  // namespace turing
