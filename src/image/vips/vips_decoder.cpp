#include <algorithm>
#include <cstring>
#include <vector>

#include "image/vips/colour.hpp"
#include "image/vips/libvips.hpp"

namespace turing::image {
namespace {

constexpr int kStripRows = 16;

// 0 where it is absent.
int field(VipsImage* image, const char* name) {
  int value = 0;
  return vips_image_get_typeof(image, name) != 0 && vips_image_get_int(image, name, &value) == 0 ? value : 0;
}

// What turns the stored pixels upright, by EXIF's number for it. Turning each row as it comes needs no second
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

  void place(const uint8_t* row, int stored_y, uint8_t* picture) const {
    const auto [width, height] = stored_;
    const int64_t across = 3 * (transposes_ ? height : 1), down = 3 * (transposes_ ? 1 : width);
    uint8_t* const line = picture + down * (flips_ ? height - 1 - stored_y : stored_y);
    if (!mirrors_ && !transposes_) {
      std::memcpy(line, row, down);
      return;
    }
    for (int x = 0; x < width; ++x, row += 3)
      std::memcpy(line + across * (mirrors_ ? width - 1 - x : x), row, 3);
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

class VipsDecoder final : public Decoder {
 public:
  VipsDecoder() { start_libvips(); }

  Header read_header(const Source& source) const override {
    const Reading reading(source);
    const Owned<VipsImage> image = reading.open();
    require_known_colours(image.get());
    const Size size = Orientation(image.get()).upright();
    return {size, field(image.get(), VIPS_META_N_PAGES),
            size.area() * held_bytes_a_pixel(source.format, image.get())};
  }

  Bitmap decode(const Source& source) const override {
    const Reading reading(source);
    Owned<VipsImage> image = reading.open();
    const Orientation orientation(image.get());
    image = without_profile(std::move(image));
    const Owned<VipsRegion> region(image ? vips_region_new(image.get()) : nullptr);
    if (!region) reading.fail_as_damaged();

    const Size size = orientation.upright();
    Bitmap picture{size.width, size.height};
    std::vector<uint8_t> row(size_t{3} * image->Xsize);
    for (int top = 0; top < image->Ysize; top += kStripRows) {
      const VipsRect strip{0, top, image->Xsize, std::min(kStripRows, image->Ysize - top)};
      if (vips_region_prepare(region.get(), &strip) != 0) reading.fail_as_damaged();
      picture.rgb.resize(3 * size.area());  // not before the file has shown that it holds pixels
      for (int y = top; y < top + strip.height; ++y) {
        row_to_rgb(*image, VIPS_REGION_ADDR(region, 0, y), row.data());
        orientation.place(row.data(), y, picture.rgb.data());
      }
    }
    return picture;
  }
};

}  // namespace

extern "C" const Decoder* turing_vips_decoder() {
  static const VipsDecoder kDecoder;
  return &kDecoder;
}

}  // namespace turing::image
