#pragma once

#include <string_view>
#include <vector>

#include "image/decoder.hpp"

namespace turing::image {

// Those of a TIFF's directories that are pages, and not thumbnails or masks. Each is patched to be the file's
// only one, because libvips reads them all to open any. Fails on a broken chain of them, which libtiff takes
// for a shorter document, and on a chain of more than `most`.
std::vector<Source> tiff_pages(std::string_view bytes, int most);

}  // namespace turing::image
