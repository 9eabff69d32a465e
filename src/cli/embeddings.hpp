#pragma once

#include <cstdint>
#include <filesystem>
#include <vector>

#include "base/atomic_file.hpp"

namespace turing::cli {

struct Embeddings {
  int width;
  std::vector<float> values;        // [rows, width]
  std::vector<int64_t> offsets{0};  // [inputs + 1]: input i has the rows from offsets[i] to offsets[i + 1]
};

enum class ArrayFormat : uint8_t { kNumpy, kSafetensors };

// By the name's ending.
ArrayFormat array_format_of(const std::filesystem::path& path);

// NumPy's format has no place for the offsets.
void write(const Embeddings& embeddings, ArrayFormat format, AtomicFile& file);
void print_json(const Embeddings& embeddings);

}  // namespace turing::cli
