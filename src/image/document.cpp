#include "image/document.hpp"

#include <algorithm>
#include <numeric>

#include "base/error.hpp"
#include "image/tiff_pages.hpp"

namespace turing::image {
namespace {

// The sides that PDF itself allows a page.
constexpr double kLeastPoints = 3;
constexpr double kMostPoints = 14'400;
constexpr double kMaxDrawnSide = 8192;

// A reader mends such a file as best it can, and leaves pages blank. Updates may follow an earlier end.
void require_whole_pdf(std::string_view bytes) {
  const size_t end = bytes.rfind("%%EOF");
  if (end == std::string_view::npos || bytes.find(" obj", end) != std::string_view::npos)
    fail("the PDF is damaged or cut short: its end is missing");
}

std::vector<int> pdf_pages(std::string_view bytes) {
  require_whole_pdf(bytes);
  const int count = decoder().read_header({FileFormat::kPdf, bytes}).pages;
  if (count > kMaxPages) fail("the PDF has {} pages; the limit is {}", count, kMaxPages);
  std::vector<int> pages(count);
  std::iota(pages.begin(), pages.end(), 0);
  return pages;
}

double drawing_scale(Source page, FunctionRef<double(Points)> scale_for) {
  page.scale = 16;  // a header has only whole pixels
  const Size size = decoder().read_header(page).size;
  const Points points{size.width / page.scale, size.height / page.scale};
  const auto [shorter, longer] = std::minmax(points.width, points.height);
  if (shorter < kLeastPoints || longer > kMostPoints)
    fail("the sides of a PDF's page must be from {} to {} points", kLeastPoints, kMostPoints);
  return std::clamp(scale_for(points), 1 / shorter, kMaxDrawnSide / longer);
}

}  // namespace

Document::Document(std::string_view bytes) : format_(format_of(bytes)), bytes_(bytes), pages_{0} {
  if (format_ == FileFormat::kPdf) pages_ = pdf_pages(bytes);
  if (format_ == FileFormat::kTiff) pages_ = tiff_pages(bytes, kMaxPages);
}

Page Document::page(int index, FunctionRef<double(Points)> scale_for) const {
  Source source{format_, bytes_, pages_[index]};
  if (format_ == FileFormat::kPdf) source.scale = drawing_scale(source, scale_for);
  const Header header = decoder().read_header(source);
  const auto [width, height] = header.size;
  if (std::max(width, height) > kMaxSide || header.size.area() > kMaxPixels) {
    fail("the {} is {} by {} pixels; the limits are {} a side and {} million in all", name_of(format_), width,
         height, kMaxSide, kMaxPixels / 1'000'000);
  }
  const int64_t bytes = 3 * header.size.area() + header.held_bytes;
  if (bytes > kMaxDecodingBytes) {
    fail("the {} is {} by {} pixels, and would take {} MB to decode; the limit is {}", name_of(format_),
         width, height, bytes / 1'000'000, kMaxDecodingBytes / 1'000'000);
  }
  return {source, header.size, bytes};
}

Bitmap decode(const Page& page) {
  Bitmap pixels = decoder().decode(page.source);
  invariant(Size{pixels.width, pixels.height} == page.size, "a picture is of the size in its header");
  return pixels;
}

}  // namespace turing::image
