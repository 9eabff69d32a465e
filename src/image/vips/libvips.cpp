#include "image/vips/libvips.hpp"

#include <mutex>

#include "base/error.hpp"
#include "base/text.hpp"
#include "image/vips/stream.hpp"

namespace turing::image {
namespace {

struct Loader {
  const char* operation;
  const char* type;
};

// In the order of `FileFormat`.
constexpr Loader kLoaders[] = {
    {"pngload_source", "VipsForeignLoadPngSource"},   {"jpegload_source", "VipsForeignLoadJpegSource"},
    {"webpload_source", "VipsForeignLoadWebpSource"}, {"tiffload_source", "VipsForeignLoadTiffSource"},
    {"gifload_source", "VipsForeignLoadNsgifSource"}, {"pdfload_source", "VipsForeignLoadPdfSource"},
};

const Loader& loader_of(FileFormat format) { return kLoaders[static_cast<int>(format)]; }

struct {
  std::mutex mutex;
  int active = 0;
  uint64_t begun = 0;
} readings;

}  // namespace

void start_libvips(Loaders loaders) {
  for (const char* domain : {"VIPS", "Poppler", "GLib-GObject"})
    g_log_set_handler(
        domain, G_LOG_LEVEL_MASK, [](const char*, GLogLevelFlags, const char*, void*) {}, nullptr);
  if (VIPS_INIT("turing") != 0) fail("libvips did not start: {}", printable(vips_error_buffer()));
  vips_cache_set_max(0);  // it would keep pixels, and pointers to bytes that were only lent
  vips_block_untrusted_set(TRUE);
  vips_operation_block_set("VipsForeignLoad", TRUE);
  for (const Loader& loader : kLoaders) {
    const bool is_pdf = &loader == &loader_of(FileFormat::kPdf);
    if (is_pdf == (loaders == Loaders::kPdf)) vips_operation_block_set(loader.type, FALSE);
  }
}

Reading::Reading(const Source& source) : source_(source) {
  const std::lock_guard lock(readings.mutex);
  began_alone_ = readings.active++ == 0;
  number_ = ++readings.begun;
  if (began_alone_) vips_error_clear();
}

Reading::~Reading() {
  const std::lock_guard lock(readings.mutex);
  --readings.active;
}

Owned<VipsImage> Reading::open() const {
  const auto& [format, bytes, page, scale, patches] = source_;
  const char* const operation = loader_of(format).operation;
  if (vips_type_find("VipsOperation", operation) == 0)
    fail("this libvips has no loader for {}", name_of(format));
  const Owned<VipsSource> stream = stream_of(source_);
  VipsImage* image = nullptr;
  // Phones write JPEGs that draw warnings, so those are no failure.
  const auto load = [&](auto... options) {
    return vips_call(operation, stream.get(), &image, "access", VIPS_ACCESS_SEQUENTIAL, "fail_on",
                     VIPS_FAIL_ON_ERROR, options..., nullptr) == 0;
  };
  const bool is_pdf = format == FileFormat::kPdf;
  if (is_pdf ? load("page", page, "scale", scale) : load()) return Owned<VipsImage>(image);
  if (is_pdf && page == 0 && bytes.find("/Encrypt") != std::string_view::npos)
    fail("the PDF is encrypted; save a copy without its password");
  fail_as_damaged();
}

void Reading::fail_as_damaged() const {
  const std::lock_guard lock(readings.mutex);
  const std::string_view errors = began_alone_ && number_ == readings.begun ? vips_error_buffer() : "";
  std::string_view first = errors.substr(0, errors.find('\n'));
  if (const size_t colon = first.find(": "); colon != std::string_view::npos) first.remove_prefix(colon + 2);
  const bool has_rare_kinds = source_.format == FileFormat::kTiff || source_.format == FileFormat::kJpeg;
  fail("the {} is damaged or cut short{}{}{}", name_of(source_.format),
       has_rare_kinds ? ", or of a rare kind" : "", first.empty() ? "" : ": ", printable(first));
}

}  // namespace turing::image
