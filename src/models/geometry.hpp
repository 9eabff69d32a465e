#pragma once

#include "formats/settings.hpp"

namespace turing {

// Well above any published model, and small enough that no product of two overflows where it is used.
inline constexpr int kMaxVocabulary = 1 << 21;
inline constexpr int kMaxContext = 1 << 24;  // every position is exact as a float
inline constexpr int kMaxLayers = 1 << 10;
inline constexpr int kMaxWidth = 1 << 18;
inline constexpr int kMaxHeads = 1 << 10;
inline constexpr int kMaxHeadWidth = 1 << 9;

// The sizes that every model has.
struct Geometry {
  int vocabulary;
  int context;
  int layers;
  int width;
  int query_heads;
  int key_heads;
  int head_width;
};

// Without a head_dim or a `default_head_width`, the heads share the width between them.
Geometry read_geometry(const Settings& settings, std::optional<int> default_head_width = {});

// For a family whose heads each have keys of their own, and fill the width between them.
void require_plain_heads(const Settings& settings, const Geometry& geometry);

}  // namespace turing
