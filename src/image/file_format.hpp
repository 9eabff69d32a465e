#pragma once

#include <array>
#include <cstdint>
#include <string_view>

namespace turing::image {

enum class FileFormat : uint8_t { kPng, kJpeg, kWebp, kTiff, kGif, kPdf };

inline const char* name_of(FileFormat format) {
  return std::array{"PNG", "JPEG", "WebP", "TIFF", "GIF", "PDF"}[static_cast<int>(format)];
}

// By content. Fails on any other, and names it if it is a well-known one.
FileFormat format_of(std::string_view bytes);

}  // namespace turing::image
