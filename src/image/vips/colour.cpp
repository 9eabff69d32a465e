#include "image/vips/colour.hpp"

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <limits>
#include <vector>

#include "base/error.hpp"

namespace turing::image {
namespace {

bool is_lab(const VipsImage& image) {
  return image.Type == VIPS_INTERPRETATION_LAB || image.Type == VIPS_INTERPRETATION_LABS ||
         image.Type == VIPS_INTERPRETATION_LABQ;
}

// The bands that are not alpha.
int colours_of(const VipsImage& image) {
  return image.Type == VIPS_INTERPRETATION_CMYK ? 4 : image.Bands < 3 ? 1 : 3;
}

// Empty if it has none, or one for another kind of colour.
std::string_view profile_of(VipsImage* image) {
  constexpr size_t kHeaderBytes = 128, kSpaceOffset = 16;
  const void* data = nullptr;
  size_t size = 0;
  if (vips_image_get_typeof(image, VIPS_META_ICC_NAME) == 0 ||
      vips_image_get_blob(image, VIPS_META_ICC_NAME, &data, &size) != 0 || size < kHeaderBytes)
    return {};
  const std::string_view profile(static_cast<const char*>(data), size);
  const int colours = colours_of(*image);
  const char* const space = colours == 1 ? "GRAY" : colours == 3 ? "RGB " : "CMYK";
  return profile.substr(kSpaceOffset).starts_with(space) ? profile : std::string_view();
}

// Null if the profile is of no use. Every profile has the perceptual intent, and some have no other.
Owned<VipsImage> through_profile(VipsImage* image) {
  VipsImage* result = nullptr;
  const int depth = image->BandFmt == VIPS_FORMAT_USHORT ? 16 : 8;
  const int status = vips_icc_transform(image, &result, "srgb", "embedded", TRUE, "depth", depth, "intent",
                                        VIPS_INTENT_PERCEPTUAL, "black_point_compensation", TRUE, nullptr);
  return Owned<VipsImage>(status == 0 ? result : nullptr);
}

// sRGB goes by many names and roundings, and converting from one to another would only add noise. So a
// profile is judged by what it does to some colours.
bool changes_colours(std::string_view profile, int colours) {
  constexpr int kTolerance = 2;
  constexpr uint8_t kLevels[] = {48, 128, 208};
  std::vector<uint8_t> samples;
  for (int mix = 0; mix < 27; ++mix) {
    for (int band = 0, rest = mix; band < colours; ++band, rest /= 3) samples.push_back(kLevels[rest % 3]);
  }
  const int width = static_cast<int>(samples.size()) / colours;
  const Owned<VipsImage> swatch(
      vips_image_new_from_memory(samples.data(), samples.size(), width, 1, colours, VIPS_FORMAT_UCHAR));
  vips_image_set_blob_copy(swatch.get(), VIPS_META_ICC_NAME, profile.data(), profile.size());
  const Owned<VipsImage> converted = through_profile(swatch.get());
  if (!converted) return false;
  const Owned<VipsRegion> region(vips_region_new(converted.get()));
  const VipsRect all{0, 0, width, 1};
  if (vips_region_prepare(region.get(), &all) != 0) return false;
  const uint8_t* rgb = VIPS_REGION_ADDR(region, 0, 0);
  for (int i = 0; i < 3 * width; ++i) {
    if (std::abs(rgb[i] - samples[colours == 1 ? i / 3 : i]) > kTolerance) return true;
  }
  return false;
}

template <class Sample, int kColours>
void convert(const VipsImage& image, const Sample* pixel, uint8_t* rgb) {
  constexpr uint32_t kFull = std::numeric_limits<Sample>::max();
  const auto times = [](uint32_t one, uint32_t other) { return (one * other + kFull / 2) / kFull; };
  const int width = image.Xsize, bands = image.Bands;
  for (int x = 0; x < width; ++x, pixel += bands) {
    for (int colour = 0; colour < 3; ++colour) {
      uint32_t light = pixel[kColours == 1 ? 0 : colour];
      if constexpr (kColours == 4) light = times(kFull - light, kFull - pixel[3]);
      if (bands > kColours && pixel[kColours] != kFull) light = kFull - times(kFull - light, pixel[kColours]);
      *rgb++ = kFull == 255 ? light : times(light, 255);
    }
  }
}

template <class Sample>
void convert_row(const VipsImage& image, const void* samples, uint8_t* rgb) {
  const int colours = colours_of(image);
  const auto function = colours == 1   ? convert<Sample, 1>
                        : colours == 3 ? convert<Sample, 3>
                                       : convert<Sample, 4>;
  function(image, static_cast<const Sample*>(samples), rgb);
}

}  // namespace

void require_known_colours(VipsImage* image) {
  const int colours = colours_of(*image);
  if (image->Bands < colours || image->Bands > colours + 1)
    fail("the picture has {} channels, which are not grey, RGB or CMYK with or without alpha", image->Bands);
  if (image->BandFmt != VIPS_FORMAT_UCHAR && image->BandFmt != VIPS_FORMAT_USHORT && !is_lab(*image)) {
    fail("the picture's samples are {}, with no agreed black and white; save it with 8 or 16 bits",
         vips_band_format_isint(image->BandFmt) != 0 ? "signed or of 32 bits" : "floating-point");
  }
}

Owned<VipsImage> without_profile(Owned<VipsImage> image) {
  if (is_lab(*image)) {
    VipsImage* result = nullptr;
    const int status = vips_colourspace(image.get(), &result, VIPS_INTERPRETATION_sRGB, nullptr);
    return Owned<VipsImage>(status == 0 ? result : nullptr);
  }
  const std::string_view profile = profile_of(image.get());
  const int colours = colours_of(*image);
  if (profile.empty() || (colours < 4 && !changes_colours(profile, colours))) return image;
  return through_profile(image.get());
}

void row_to_rgb(const VipsImage& image, const void* samples, uint8_t* rgb) {
  if (image.BandFmt == VIPS_FORMAT_USHORT) {
    convert_row<uint16_t>(image, samples, rgb);
  } else if (image.Bands == 3) {
    std::memcpy(rgb, samples, size_t{3} * image.Xsize);
  } else {
    convert_row<uint8_t>(image, samples, rgb);
  }
}

}  // namespace turing::image
