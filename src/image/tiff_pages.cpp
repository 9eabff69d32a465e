#include "image/tiff_pages.hpp"

#include <algorithm>
#include <cstdint>

#include "base/error.hpp"

namespace turing::image {
namespace {

constexpr int kSubfileTypeTag = 254;
constexpr int kShortType = 3;
constexpr int kReducedOrMask = 0b101;

}  // namespace

std::vector<int> tiff_pages(std::string_view bytes, int most) {
  const auto require = [](bool is_sound) {
    if (!is_sound) fail("the TIFF is damaged or cut short: its list of pages is broken");
  };
  const auto number = [&](uint64_t offset, uint64_t size) {
    require(offset <= bytes.size() && size <= bytes.size() - offset);
    uint64_t value = 0;
    for (uint64_t i = 0; i < size; ++i)
      value = value << 8 | static_cast<uint8_t>(bytes[offset + (bytes[0] == 'M' ? i : size - 1 - i)]);
    return value;
  };
  // A directory is a count, that many entries, and the next directory's offset. An entry is a tag and a type,
  // of two bytes each, then a count and a value.
  const bool is_big = number(2, 2) == '+';
  const uint64_t word = is_big ? 8 : 4, count_bytes = is_big ? 8 : 2, entry_bytes = 4 + 2 * word;

  std::vector<int> pages;
  std::vector<uint64_t> seen;
  for (uint64_t directory = number(word, word); directory != 0;) {
    require(std::ranges::count(seen, directory) == 0);
    if (std::ssize(seen) == most) fail("the TIFF has more than {} pages, which is the limit", most);
    const uint64_t entries = number(directory, count_bytes), first = directory + count_bytes;
    require(entries <= bytes.size());
    // Entries ascend by tag, and this is the lowest.
    const bool is_page =
        number(first, 2) != kSubfileTypeTag ||
        (number(first + 4 + word, number(first + 2, 2) == kShortType ? 2 : 4) & kReducedOrMask) == 0;
    if (is_page) pages.push_back(static_cast<int>(seen.size()));
    seen.push_back(directory);
    directory = number(first + entries * entry_bytes, word);
  }
  require(!seen.empty());
  if (pages.empty()) fail("the TIFF shows only a thumbnail, as a camera's raw file does; export it as JPEG");
  return pages;
}

}  // namespace turing::image
