#include "image/vips/vips_decoder.hpp"

#include <algorithm>
#include <cstring>
#include <vector>

#include "image/vips/colour.hpp"

namespace turing::image {
namespace {

constexpr int kStripRows = 16;

// 0 where it is absent.
int field(VipsImage* image, const char* name) {
  int value = 0;
  return vips_image_get_typeof(image, name) != 0 && vips_image_get_int(image, name, &value) == 0 ? value : 0;
}

// What turns the stored pixels upright, by EXIF's number for it. Turning rows as they come needs no second
// copy.
class Orientation {
 public:
  explicit Orientation(VipsImage* image) : stored_{image->Xsize, image->Ysize} {
    const int code = vips_image_get_orientation(image);
    mirrors_ = code == 2 || code == 3 || code == 7 || code == 8;
    flips_ = code == 3 || code == 4 || code == 6 || code == 7;
    transposes_ = code >= 5;
  }

  Size upright() const { return transposes_ ? Size{stored_.height, stored_.width} : stored_; }

  // `strip` is some stored rows, from `top` on.
  void place(const uint8_t* strip, int top, int rows, uint8_t* picture) const {
    const int64_t width = stored_.width, height = stored_.height;
    const int64_t across = 3 * (transposes_ ? height : 1), down = 3 * (transposes_ ? 1 : width);
    const auto target = [&](int x, int y) {
      return picture + across * (mirrors_ ? width - 1 - x : x) +
             down * (flips_ ? height - 1 - top - y : top + y);
    };
    if (!mirrors_ && !transposes_) {
      for (int y = 0; y < rows; ++y) std::memcpy(target(0, y), strip + y * down, down);
      return;
    }
    // By columns, so that a transposed picture is written in runs.
    for (int x = 0; x < width; ++x) {
      for (int y = 0; y < rows; ++y) std::memcpy(target(x, y), strip + 3 * (y * width + x), 3);
    }
  }

 private:
  Size stored_;
  bool mirrors_;
  bool flips_;
  bool transposes_;
};

// Only plain PNGs and JPEGs are sure to be decoded a few rows at a time.
int64_t held_bytes_a_pixel(FileFormat format, VipsImage* image) {
  const int64_t bytes = VIPS_IMAGE_SIZEOF_PEL(image);
  switch (format) {
    case FileFormat::kPng: return field(image, "interlaced") != 0 ? bytes : 0;
    case FileFormat::kJpeg: return field(image, "jpeg-multiscan") != 0 ? 2 * bytes : 0;
    case FileFormat::kTiff: return bytes;
    default: return 12;  // up to three canvases
  }
}

}  // namespace

Header VipsDecoder::read_header(const Source& source) const {
  const Reading reading(source);
  const Owned<VipsImage> image = reading.open();
  require_known_colours(image.get());
  const Size size = Orientation(image.get()).upright();
  return {size, field(image.get(), VIPS_META_N_PAGES),
          size.area() * held_bytes_a_pixel(source.format, image.get())};
}

Bitmap VipsDecoder::decode(const Source& source) const {
  const Reading reading(source);
  Owned<VipsImage> image = reading.open();
  const Orientation orientation(image.get());
  image = without_profile(std::move(image));
  const Owned<VipsRegion> region(image ? vips_region_new(image.get()) : nullptr);
  if (!region) reading.fail_as_damaged();

  const Size size = orientation.upright();
  Bitmap picture{size.width, size.height};
  const size_t row_bytes = size_t{3} * image->Xsize;
  std::vector<uint8_t> rgb(kStripRows * row_bytes);
  for (int top = 0; top < image->Ysize; top += kStripRows) {
    const VipsRect strip{0, top, image->Xsize, std::min(kStripRows, image->Ysize - top)};
    if (vips_region_prepare(region.get(), &strip) != 0) reading.fail_as_damaged();
    picture.rgb.resize(3 * size.area());  // not before the file has shown that it holds pixels
    for (int y = 0; y < strip.height; ++y)
      row_to_rgb(*image, VIPS_REGION_ADDR(region, 0, top + y), &rgb[y * row_bytes]);
    orientation.place(rgb.data(), top, strip.height, picture.rgb.data());
  }
  return picture;
}

extern "C" const Decoder* turing_vips_decoder() {
  static const VipsDecoder kDecoder(Loaders::kPictures);
  return &kDecoder;
}

}  // namespace turing::image
