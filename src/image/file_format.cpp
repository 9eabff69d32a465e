#include "image/file_format.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "base/text.hpp"

namespace turing::image {
namespace {

using namespace std::string_view_literals;

// Readers of PDF allow this much before its signature.
constexpr size_t kHeadBytes = 1024;

// A '?' stands for any byte.
constexpr std::pair<std::string_view, FileFormat> kReadable[] = {
    {"\x89PNG\r\n\x1A\n", FileFormat::kPng}, {"\xFF\xD8\xFF", FileFormat::kJpeg},
    {"RIFF????WEBP", FileFormat::kWebp},     {"GIF8?a", FileFormat::kGif},
    {"II*\0"sv, FileFormat::kTiff},          {"MM\0*"sv, FileFormat::kTiff},
    {"II+\0"sv, FileFormat::kTiff},          {"MM\0+"sv, FileFormat::kTiff},
};

constexpr std::pair<std::string_view, std::string_view> kOthers[] = {
    {"????ftypavi", "AVIF"},
    {"????ftyphe", "HEIC"},
    {"????ftypm?f1", "HEIC"},
    {"????ftyp", "a video"},
    {"\x1A\x45\xDF\xA3", "a video"},
    {"BM????\0\0\0\0"sv, "BMP"},
    {"\xFF\x0A", "JPEG XL"},
    {"????JXL ", "JPEG XL"},
    {"????jP  ", "JPEG 2000"},
    {"8BPS", "a Photoshop document"},
    {"\0\0\1\0"sv, "an icon"},
    {"PK\3\4", "a ZIP archive or an Office document"},
    {"\x1F\x8B", "compressed with gzip"},
};

bool opens_with(std::string_view bytes, std::string_view signature) {
  return std::ranges::equal(signature, bytes.substr(0, signature.size()),
                            [](char wanted, char byte) { return wanted == '?' || wanted == byte; });
}

std::string_view other_format(std::string_view head) {
  for (const auto& [signature, name] : kOthers) {
    if (opens_with(head, signature)) return name;
  }
  const std::string text = lower(head);
  if (text.find("<html") != std::string::npos) return "a web page";
  return text.find("<svg") != std::string::npos ? "SVG" : "of no known format";
}

}  // namespace

FileFormat format_of(std::string_view bytes) {
  if (bytes.empty()) fail("the file is empty");
  const std::string_view head = bytes.substr(0, kHeadBytes);
  for (const auto& [signature, format] : kReadable) {
    if (opens_with(head, signature)) return format;
  }
  if (head.find("%PDF-") != std::string_view::npos && !head.starts_with("PK")) return FileFormat::kPdf;
  fail("the file is {}; only PNG, JPEG, WebP, TIFF, GIF and PDF are read", other_format(head));
}

}  // namespace turing::image
