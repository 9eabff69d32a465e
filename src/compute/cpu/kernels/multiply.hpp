#pragma once

#include "compute/cpu/kernels/tiles.hpp"
#include "compute/cpu/kernels/unpacked.hpp"

// Covers a task with tiles.
namespace turing::cpu {
namespace {

// How far ahead to fetch: one of several streams into the first-level cache, a lone one into the second.
inline constexpr size_t kManyAhead = 1536, kFewAhead = 2560, kLoneAhead = 4096;

using TileFunction = void (*)(const ProductTask&, const Tile&);
using UnpackedFunction = void (*)(const ProductTask&, int panel, int token, int tiles);

// A format's tiles.
struct TileSet {
  int most_tokens;
  size_t slice_bytes;
  TileFunction few_streams, many_streams;
  UnpackedFunction unpacked;                                                      // or null
  TileFunction tiles[kFloatTile > kQuantisedTile ? kFloatTile : kQuantisedTile];  // by their tokens, less one
};

template <class Format, int... Count>
constexpr TileSet tiles_of(std::integer_sequence<int, Count...>) {
  UnpackedFunction unpacked = nullptr;
  if constexpr (Format::kSlices == 8) unpacked = multiply_unpacked<Format>;
  return {sizeof...(Count),
          sizeof(typename Format::Block) / Format::kSlices,
          multiply_tile<Format, kFewStreams, 1>,
          multiply_tile<Format, kManyStreams, 1>,
          unpacked,
          {multiply_tile<Format, 1, Count + 1>...}};
}

inline void multiply_panels(const ProductTask& task, const TileSet& set) {
  const int panels = (task.outputs + kPanelRows - 1) / kPanelRows;
  int panel = 0;
  if (task.tokens == 1) {
    const int run = panels / task.streams;
    const bool few = task.streams == kFewStreams;
    const TileFunction multiply_streams = few ? set.few_streams : set.many_streams;
    for (int i = 0; i < run; ++i)
      multiply_streams(task, {i, run, 0, few ? kFewAhead : kManyAhead, set.slice_bytes});
    panel = run * task.streams;
  }

  for (; panel < panels; ++panel) {
    int token = 0;
    while (set.unpacked != nullptr && task.tokens - token >= kLeastUnpackedTiles * kQuantisedTile) {
      const int tiles = smaller((task.tokens - token) / kQuantisedTile, kMostUnpackedTiles);
      set.unpacked(task, panel, token, tiles);
      token += tiles * kQuantisedTile;
    }
    // With several passes over a panel, each fetches its share of the next, so memory never idles.
    const int passes = (task.tokens - token + set.most_tokens - 1) / set.most_tokens;
    for (int pass = 0; pass < passes; ++pass) {
      const int count = (task.tokens - token) / (passes - pass);
      const size_t ahead = passes == 1 ? kLoneAhead : task.panel_bytes + task.panel_bytes * pass / passes;
      set.tiles[count - 1](task, {panel, 0, token, ahead, set.slice_bytes / passes});
      token += count;
    }
  }
}

inline void multiply(const ProductTask& task) {
  with_format(task.type, [&]<class Format>() {
    constexpr int kMostTokens = ReadsSlices<Format> ? kQuantisedTile : kFloatTile;
    static constexpr TileSet kTiles = tiles_of<Format>(std::make_integer_sequence<int, kMostTokens>{});
    multiply_panels(task, kTiles);
  });
}

}  // namespace
}  // namespace turing::cpu
