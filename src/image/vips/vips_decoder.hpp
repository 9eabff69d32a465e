#pragma once

#include "image/vips/libvips.hpp"

namespace turing::image {

// A process makes only one.
class VipsDecoder final : public Decoder {
 public:
  explicit VipsDecoder(Loaders loaders) { start_libvips(loaders); }

  Header read_header(const Source& source) const override;
  Bitmap decode(const Source& source) const override;
};

}  // namespace turing::image
