#pragma once

#include <cuda_runtime.h>

#include <cstddef>
#include <cstdint>

#include "base/element_type.hpp"
#include "compute/batch.hpp"
#include "compute/cuda/device.hpp"
#include "compute/cuda/footprint.hpp"
#include "compute/operands.hpp"

// What the host can enqueue. Every pointer is in the device's memory.
namespace turing::cuda {

// Weights lie in tiles of 16 rows and a chunk of columns. A warp multiplies a panel: two rows of tiles.
inline constexpr int kTileRows = 16;
inline constexpr int kPanelRows = 2 * kTileRows;
inline constexpr int kChunkColumns = 128;

// [row / 16][chunk] tiles, padded with zeros to whole panels and chunks.
struct Tiles {
  void* data;
  ElementType type;
  int rows;
  int chunks;
};

size_t tile_bytes(ElementType type);

// Packs `rows` rows, as a file stores them, from `first_row` on. Sets `overflow`, which may be pinned memory,
// when a float is beyond the range of 16 bits.
void repack(const Device& device, cudaStream_t stream, const Tiles& tiles, const std::byte* stored,
            int first_row, int rows, int columns, int* overflow);
// The same from the CPU's panels. It writes the padding too.
void retile(const Device& device, cudaStream_t stream, const Tiles& tiles, const std::byte* panels,
            int columns, int* overflow);
void embed(const Device& device, Rows output, const Tiles& table, const int32_t* indices, Write write);

// A product's input: 16-bit floats in the order that tensor cores read them. Each token is divided by a
// power of two that brings it into their range.
struct Fragments {
  uint4* data;    // room for whole blocks of `kFragmentTokens`
  float* scales;  // [tokens] those powers of two
  int tokens;
  int chunks;
  bool is_for_groups;  // in the narrow product's order, however many tokens there are
};

inline constexpr int kFragmentTokens = 128;

// Normalises on the way, unless `norm` has no weight.
void make_fragments(const Device& device, const Fragments& output, Rows input, const Norm& norm);
void normalize(const Device& device, Rows output, Rows input, const Norm& norm);
void gather(const Device& device, Rows output, Rows input, const int32_t* indices);
void average(const Device& device, Rows output, Rows input, const SequenceRows* sequences);
void activate(const Device& device, Rows rows, Activation activation, const float* factors);
void scale(const Device& device, Rows output, Rows input, Scaling scaling, Write write);

// The activations that a product can apply itself: those of the form x * sigmoid(z).
constexpr bool is_sigmoid_gate(Activation activation) {
  return activation == Activation::kSilu || activation == Activation::kGeluTanh;
}

struct Factor {
  Tiles tiles;
  const float* bias;
  float* output;
};

// One input times up to three matrices of one type, or, when `gated`, activation(first) * second.
struct Product {
  static constexpr int kMaxFactors = 3;

  Fragments input;
  Factor factors[kMaxFactors];  // those not in use have no rows
  Write write;
  bool gated;
  Activation activation;
  std::span<const std::byte> ahead;  // what a narrow product calls into the cache while it waits
  std::span<float> workspace;        // lets a wide product with few blocks split its sums
};

void multiply_narrow(const Device& device, const Product& product);
void multiply_wide(const Device& device, const Product& product);

// [page][head][keys, values][kPageTokens * stored_width] 16-bit floats, always finite; see pages.cuh.
struct Pages {
  uint16_t* data;
  int heads;
  int head_width;
  int stored_width;  // one of `kHeadWidths`; zeros pad a head
};

inline constexpr int kMaxRotaryPairs = 128;

// Each stage is optional: rows of no width, norms without weights, no pairs, pages without data.
struct Placement {
  Rows queries;
  Rows keys;
  Rows values;
  int head_width;
  Norm query_norm;
  Norm key_norm;
  Rotary rotary;
  Pages pages;
  const int32_t* positions;
  const int32_t* coordinates;  // or null
  const int32_t* slots;
};

void place(const Device& device, const Placement& placement, int rows);
void graft(const Device& device, const Pages& pages, std::span<const Graft> grafts);

struct Attention {
  Rows output;
  Rows queries;
  Pages pages;
  float scale;
  int window;
  const int32_t* positions;
  const int32_t* horizons;
  const int32_t* page_tables;
  float cap;
  const float* sinks;
};

inline constexpr int kHeadWidths[] = {16, 32, 64, 80, 96, 128, 256};

// A lone row's positions are cut into spans, and split s takes spans s, s + kMaxSplits and so on: where
// the cuts fall depends on nothing else in the step.
inline constexpr int kSpanTokens = 4 * kPageTokens;
inline constexpr int kMaxSplits = 32;

struct LoneRows {
  std::span<const SequenceRows> rows;  // of one row each
  int splits;                          // enough for the furthest position
  std::span<float> workspace;
  Fragments fragments;  // when it has data, gets a copy of the output
};

void attend_lone(const Device& device, const Attention& attention, const LoneRows& lone);

// Each run is at most `kRunRows` consecutive rows of one sequence.
inline constexpr int kRunRows = 64;
void attend_runs(const Device& device, const Attention& attention, std::span<const SequenceRows> runs);

// sums[i] += a checksum of page pages[i] of `pool`. A page is whole 16-byte words.
void add_checksums(const Device& device, uint64_t* sums, const uint4* pool, size_t page_bytes,
                   std::span<const int32_t> pages);

// Loads for measuring ceilings. The second returns its number of operations.
void read_all(const Device& device, std::span<uint4> memory);
double multiply_in_registers(const Device& device, float* sink);

}  // namespace turing::cuda
