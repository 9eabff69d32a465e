#pragma once

#include "image/vips/libvips.hpp"

namespace turing::image {

// The source's bytes with its patches, for a loader to read. It borrows the bytes.
Owned<VipsSource> stream_of(const Source& source);

}  // namespace turing::image
