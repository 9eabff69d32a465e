#include "image/tiff_pages.hpp"

#include <algorithm>
#include <cstdint>

#include "base/error.hpp"

namespace turing::image {
namespace {

constexpr int kSubfileTypeTag = 254;
constexpr int kShortType = 3;
constexpr int kReducedOrMask = 0b101;
constexpr uint64_t kMaxTags = 300;
constexpr uint64_t kMaxTagBytesInAll = 1'000'000'000;
// Of one value, by its type.
constexpr uint8_t kValueBytes[] = {0, 1, 1, 2, 4, 8, 1, 1, 2, 4, 8, 4, 8, 4, 0, 0, 8, 8, 8};

}  // namespace

std::vector<Source> tiff_pages(std::string_view bytes, int most) {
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
  // libtiff keeps a copy of each tag's values, and they may all be the same bytes of the file.
  uint64_t in_all = 0;
  const auto require_modest_tags = [&](uint64_t first, uint64_t entries) {
    uint64_t total = 0;
    for (uint64_t entry = first; entry < first + entries * entry_bytes; entry += entry_bytes) {
      const uint64_t type = number(entry + 2, 2),
                     count = std::min<uint64_t>(number(entry + 4, word), bytes.size());
      if (type < std::size(kValueBytes)) total += std::min<uint64_t>(count * kValueBytes[type], bytes.size());
    }
    if (entries > kMaxTags || total > 2 * bytes.size())
      fail("a page of the TIFF has more than {} tags, or tags of more than twice the file's size", kMaxTags);
    in_all += total;
    if (in_all > kMaxTagBytesInAll)
      fail("the TIFF's tags have more than {} MB in all, which is the limit", kMaxTagBytesInAll / 1'000'000);
  };

  std::vector<Source> pages;
  std::vector<uint64_t> seen;
  for (uint64_t link = word; const uint64_t directory = number(link, word);) {
    require(directory >= 2 * word && std::ranges::count(seen, directory) == 0);
    if (std::ssize(seen) == most) fail("the TIFF has more than {} pages, which is the limit", most);
    const uint64_t entries = number(directory, count_bytes), first = directory + count_bytes;
    require(entries <= bytes.size() / entry_bytes);
    require_modest_tags(first, entries);
    // Entries ascend by tag, and this is the lowest.
    const bool is_page =
        number(first, 2) != kSubfileTypeTag ||
        (number(first + 4 + word, number(first + 2, 2) == kShortType ? 2 : 4) & kReducedOrMask) == 0;
    const Patch as_first{word, std::string(bytes.substr(link, word))};
    link = first + entries * entry_bytes;
    const Patch as_last{link, std::string(word, '\0')};
    if (is_page)
      pages.push_back({.format = FileFormat::kTiff, .bytes = bytes, .patches = {as_first, as_last}});
    seen.push_back(directory);
  }
  require(!seen.empty());
  if (pages.empty()) fail("the TIFF shows only a thumbnail, as a camera's raw file does; export it as JPEG");
  return pages;
}

}  // namespace turing::image
