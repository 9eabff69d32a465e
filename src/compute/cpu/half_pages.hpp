#pragma once

#include "base/arithmetic.hpp"
#include "base/platform.hpp"
#include "compute/cpu/kernels.hpp"

namespace turing::cpu {

// Pages lie in groups of a segment's worth. In a group, each head has its keys side by side, and then its
// values, to be read as streams. So the cache fills from its start, and can take huge pages, without which a
// long context's attention spends a fifth of its time on translating addresses.
class HalfPages final : public KvPages {
 public:
  explicit HalfPages(KvShape shape) : KvPages(shape) {
    if (bytes_ > kSmallBytes) prefer_huge_pages(memory_.as<std::byte>() + kSmallBytes, bytes_ - kSmallBytes);
  }

  const int value_width = round_up(shape.head_width, kValueAlignment);

  Half* keys(int head, size_t page) const {
    return group_of(head, page) + page % kSegmentPages * kPageTokens * shape.head_width;
  }
  Half* values(int head, size_t page) const {
    return group_of(head, page) + kSegmentTokens * shape.head_width +
           page % kSegmentPages * kPageTokens * value_width;
  }

  // A slot's first feature. The others follow a page's width apart.
  Half* key_column(int head, size_t slot) const {
    return keys(head, slot / kPageTokens) + slot % kPageTokens;
  }
  Half* value_row(int head, size_t slot) const {
    return values(head, slot / kPageTokens) + slot % kPageTokens * value_width;
  }

  // A cache that lends starts by lending all, and from then on must take no more than it uses.
  void lend(int first, int count) override {
    if (count == shape.pages) memory_ = VirtualMemory(bytes_);
    const size_t begin = divide_up(first, kSegmentPages), group_bytes = bytes_ / groups_;
    const size_t end = first + count == shape.pages ? groups_ : (first + count) / kSegmentPages;
    if (begin < end) memory_.release(begin * group_bytes, (end - begin) * group_bytes);
  }

 private:
  static constexpr size_t kSmallBytes = 2 << 20;  // so that a short context pays for no huge page

  Half* group_of(int head, size_t page) const {
    return memory_.as<Half>() + (page / kSegmentPages * shape.heads + head) * head_halves_;
  }

  size_t groups_ = divide_up(shape.pages, kSegmentPages);
  size_t head_halves_ = static_cast<size_t>(kSegmentTokens) * (shape.head_width + value_width);  // in a group
  size_t bytes_ = sizeof(Half) * head_halves_ * shape.heads * groups_;
  VirtualMemory memory_{bytes_};
};

}  // namespace turing::cpu
