#pragma once

#include <algorithm>

#include "base/arithmetic.hpp"
#include "base/platform.hpp"
#include "compute/cpu/kernels.hpp"

namespace turing::cpu {

// Pages lie in groups of a segment's worth. In a group, each head has its pages side by side, to be read as
// one stream. So the cache fills from its start, and can take huge pages, without which a long context's
// attention spends a fifth of its time on translating addresses.
class HalfPages final : public KvPages {
 public:
  explicit HalfPages(KvShape shape) : KvPages(shape) {
    if (bytes_ > kSmallBytes) prefer_huge_pages(memory_.as<std::byte>() + kSmallBytes, bytes_ - kSmallBytes);
  }

  const int value_width = round_up(shape.head_width, kValueAlignment);

  // As in `SegmentTask`.
  Half* page(int head, size_t index) const {
    const size_t first = index / kSegmentPages * kSegmentPages;
    const size_t group = std::min<size_t>(kSegmentPages, shape.pages - first);
    return memory_.as<Half>() + (first * shape.heads + head * group + index - first) * page_halves_;
  }

  // A slot's first feature. The others follow a page's width apart.
  Half* key_column(int head, size_t slot) const {
    return page(head, slot / kPageTokens) + slot % kPageTokens;
  }
  Half* value_row(int head, size_t slot) const {
    return page(head, slot / kPageTokens) + kPageTokens * shape.head_width + slot % kPageTokens * value_width;
  }

  // A cache that lends starts by lending all, and from then on must take no more than it uses.
  void lend(int first, int count) override {
    if (count == shape.pages) memory_ = VirtualMemory(bytes_);
    const size_t begin = round_up(first, kSegmentPages), page_bytes = bytes_ / shape.pages;
    const size_t end =
        first + count == shape.pages ? shape.pages : (first + count) / kSegmentPages * kSegmentPages;
    if (begin < end) memory_.release(begin * page_bytes, (end - begin) * page_bytes);
  }

 private:
  static constexpr size_t kSmallBytes = 2 << 20;  // so that a short context pays for no huge page

  size_t page_halves_ = static_cast<size_t>(kPageTokens) * (shape.head_width + value_width);
  size_t bytes_ = sizeof(Half) * page_halves_ * shape.heads * shape.pages;
  VirtualMemory memory_{bytes_};
};

}  // namespace turing::cpu
