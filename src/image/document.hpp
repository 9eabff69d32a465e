#pragma once

#include <string_view>
#include <vector>

#include "base/function_ref.hpp"
#include "image/pdf_reader.hpp"

namespace turing::image {

inline constexpr int kMaxPages = 1000;
inline constexpr int kMaxSide = 65'535;
inline constexpr int64_t kMaxPixels = 250'000'000;
inline constexpr int64_t kMaxDecodingBytes = 2'000'000'000;

// A picture that is within the limits, as far as its header tells.
struct Page {
  Source source;
  Size size;
  int64_t decoding_bytes;
  PdfReader* pdf_reader;
};

// A file's pictures: the pages of a PDF or a TIFF, the first frame of an animation, or the only one.
class Document {
 public:
  // Borrows both, as its pages do.
  Document(std::string_view bytes, PdfReader& pdf_reader);

  int pages() const { return static_cast<int>(pages_.size()); }
  // `scale_for` says at how many pixels to the point a PDF's page is best drawn.
  Page page(int index, FunctionRef<double(Points)> scale_for) const;

 private:
  PdfReader& pdf_reader_;
  std::vector<Source> pages_;
};

Bitmap decode(const Page& page);

}  // namespace turing::image
