#include "image/document.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "image/tiff_pages.hpp"

namespace turing::image {
namespace {

// The sides that PDF itself allows a page.
constexpr double kLeastPoints = 3;
constexpr double kMostPoints = 14'400;
constexpr double kMaxDrawnSide = 8192;
constexpr int kMaxScans = 100;  // encoders write about ten

// A progressive JPEG's scan may be a few bytes, and still costs a pass over the whole picture. Its header is
// a marker, a length, and a count of components that must agree with the length.
void require_few_scans(std::string_view bytes) {
  constexpr std::string_view kOpening("\xFF\xDA\0", 3);
  int scans = 0;
  for (size_t at = bytes.find(kOpening); at < bytes.size() - 4; at = bytes.find(kOpening, at + 1)) {
    if (bytes[at + 3] == 6 + 2 * bytes[at + 4] && ++scans > kMaxScans)
      fail("the JPEG has more than {} scans, which is the limit", kMaxScans);
  }
}

// A reader mends such a file as best it can, and leaves pages blank. Updates may follow an earlier end.
void require_whole_pdf(std::string_view bytes) {
  const size_t end = bytes.rfind("%%EOF");
  if (end == std::string_view::npos || bytes.find(" obj", end) != std::string_view::npos)
    fail("the PDF is damaged or cut short: its end is missing");
}

std::vector<Source> pdf_pages(PdfReader& reader, std::string_view bytes) {
  require_whole_pdf(bytes);
  const int count = reader.read_header({FileFormat::kPdf, bytes}).pages;
  if (count > kMaxPages) fail("the PDF has {} pages; the limit is {}", count, kMaxPages);
  std::vector<Source> pages(count, {FileFormat::kPdf, bytes});
  for (int page = 0; page < count; ++page) pages[page].page = page;
  return pages;
}

double drawing_scale(PdfReader& reader, Source page, FunctionRef<double(Points)> scale_for) {
  page.scale = 16;  // a header has only whole pixels
  const Size size = reader.read_header(page).size;
  const Points points{size.width / page.scale, size.height / page.scale};
  const auto [shorter, longer] = std::minmax(points.width, points.height);
  if (shorter < kLeastPoints || longer > kMostPoints)
    fail("the sides of a PDF's page must be from {} to {} points", kLeastPoints, kMostPoints);
  return std::clamp(scale_for(points), 1 / shorter, kMaxDrawnSide / longer);
}

}  // namespace

Document::Document(std::string_view bytes, PdfReader& pdf_reader) : pdf_reader_(pdf_reader) {
  switch (const FileFormat format = format_of(bytes)) {
    case FileFormat::kPdf: pages_ = pdf_pages(pdf_reader, bytes); break;
    case FileFormat::kTiff: pages_ = tiff_pages(bytes, kMaxPages); break;
    default: pages_.push_back({format, bytes});
  }
}

Page Document::page(int index, FunctionRef<double(Points)> scale_for) const {
  Source source = pages_[index];
  const bool is_pdf = source.format == FileFormat::kPdf;
  if (is_pdf) source.scale = drawing_scale(pdf_reader_, source, scale_for);
  const Header header = is_pdf ? pdf_reader_.read_header(source) : decoder().read_header(source);
  if (source.format == FileFormat::kJpeg && header.held_bytes > 0) require_few_scans(source.bytes);
  const auto [width, height] = header.size;
  if (std::max(width, height) > kMaxSide || header.size.area() > kMaxPixels) {
    fail("the {} is {} by {} pixels; the limits are {} a side and {} million in all", name_of(source.format),
         width, height, kMaxSide, kMaxPixels / 1'000'000);
  }
  const int64_t bytes = 3 * header.size.area() + header.held_bytes;
  if (bytes > kMaxDecodingBytes) {
    fail("the {} is {} by {} pixels, and would take {} MB to decode; the limit is {}", name_of(source.format),
         width, height, bytes / 1'000'000, kMaxDecodingBytes / 1'000'000);
  }
  return {source, header.size, bytes, &pdf_reader_};
}

Bitmap decode(const Page& page) {
  if (page.source.format == FileFormat::kPdf) return page.pdf_reader->draw(page.source, page.size);
  Bitmap pixels = decoder().decode(page.source);
  invariant(Size{pixels.width, pixels.height} == page.size, "a picture is of the size in its header");
  return pixels;
}

}  // namespace turing::image
