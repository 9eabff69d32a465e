#pragma once

#include "image/vips/libvips.hpp"

namespace turing::image {

// Fails unless the two functions below can take the image.
void require_known_colours(VipsImage* image);

// Lab and colours with a profile become sRGB; the rest stay as they are. Null if libvips fails.
Owned<VipsImage> without_profile(Owned<VipsImage> image);

// A row of grey, RGB or CMYK, in 8 or 16 bits and perhaps with alpha, as RGB on white.
void row_to_rgb(const VipsImage& image, const void* samples, uint8_t* rgb);

}  // namespace turing::image
