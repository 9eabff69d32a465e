#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "base/tile.hpp"
#include "image/file_format.hpp"
#include "image/geometry.hpp"

namespace turing::image {

// Bytes that are read in place of a file's own.
struct Patch {
  uint64_t offset;
  std::string bytes;
};

// One picture in a file.
struct Source {
  FileFormat format;
  std::string_view bytes;
  int page = 0;      // of a PDF
  double scale = 1;  // of a PDF: pixels to the point
  std::vector<Patch> patches;
};

struct Header {
  Size size;           // upright
  int pages;           // of a PDF
  int64_t held_bytes;  // by the format's library while it decodes, beside the result
};

// What the libvips module offers. Threads may share it.
class Decoder {
 public:
  virtual ~Decoder() = default;

  virtual Header read_header(const Source& source) const = 0;
  // As a person sees it: upright, in sRGB, and on white.
  virtual Bitmap decode(const Source& source) const = 0;
};

// For every format but PDF. Loads the module at the first call that finds it.
const Decoder& decoder();

}  // namespace turing::image
