#pragma once

#include "base/arithmetic.hpp"
#include "base/platform.hpp"
#include "compute/batch.hpp"
#include "compute/cpu/kernels.hpp"

namespace turing::cpu {

// Each head has its pages to itself, so a sequence's neighbouring pages read as one stream.
class HalfPages final : public KvPages {
 public:
  using KvPages::KvPages;

  const int value_width = round_up(shape.head_width, kValueAlignment);

  Half* keys(int head) const { return keys_.as<Half>() + head * slots_ * shape.head_width; }
  Half* values(int head) const { return values_.as<Half>() + head * slots_ * value_width; }

  // A slot's first feature. The others follow a page's width apart.
  Half* key_column(int head, size_t slot) const {
    return keys(head) + slot / kPageTokens * shape.head_width * kPageTokens + slot % kPageTokens;
  }

  void lend(int first, int count) override {
    for (int head = 0; head < shape.heads; ++head) {
      const auto release = [&](const VirtualMemory& memory, int width) {
        const size_t page_bytes = sizeof(Half) * kPageTokens * width;
        memory.release((static_cast<size_t>(head) * shape.pages + first) * page_bytes, count * page_bytes);
      };
      release(keys_, shape.head_width);
      release(values_, value_width);
    }
  }

 private:
  size_t slots_ = static_cast<size_t>(shape.pages) * kPageTokens;
  VirtualMemory keys_{shape.heads * slots_ * shape.head_width * sizeof(Half)};
  VirtualMemory values_{shape.heads * slots_ * value_width * sizeof(Half)};
};

}  // namespace turing::cpu
