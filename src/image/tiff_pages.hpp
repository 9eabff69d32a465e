#pragma once

#include <string_view>
#include <vector>

namespace turing::image {

// Which of a TIFF's directories are pages, and not thumbnails or masks. Fails on a broken chain of them,
// which libtiff takes for a shorter document, and on a chain of more than `most`.
std::vector<int> tiff_pages(std::string_view bytes, int most);

}  // namespace turing::image
