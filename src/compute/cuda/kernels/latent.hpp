#pragma once

#include "compute/cuda/kernels/kernels.hpp"
#include "compute/latent.hpp"
#include "compute/streams.hpp"

// What the host can enqueue of latent.hpp and streams.hpp.
namespace turing::cuda {

inline constexpr int kEntryAlignment = 8;  // features, so that they load together; zeros pad an entry

// One cache, with the step's tables of its pages.
struct Entries {
  uint16_t* data;  // null for none
  EntryShape shape;
  const int32_t* tables;

  constexpr int stride() const { return round_up(shape.width, kEntryAlignment); }
};

struct StepRows {
  const int32_t* positions;
  const SequenceRows* sequences;
  int sequence_count;
};

struct EntryAttention {
  Rows output;
  Rows queries;
  Entries entries[AttendEntriesArgs::kSources];
  Sight sights[AttendEntriesArgs::kSources];
  int heads;
  float scale;
  const float* sinks;
};

struct Pooling {
  Rows output;
  Entries members;
  const float* bias;
  int span;
  bool overlaps;
};

// Rows are chosen for this many at a time.
inline constexpr int kSelectedRows = 32;

struct Selection {
  Rows chosen;
  Rows queries;
  Rows weights;
  Entries keys;
  Rows scores;  // scratch of [kSelectedRows, the most entries]
};

void store_entries(const Device& device, const Entries& entries, Rows front, Rows back, const StepRows& step);
void turn(const Device& device, Rows rows, int head_width, const Turning& turning, const StepRows& step);
void pool(const Device& device, const Pooling& pooling, const StepRows& step);
void select(const Device& device, const Selection& selection, const StepRows& step);
void attend_entries(const Device& device, const EntryAttention& attention, const StepRows& step,
                    std::span<float> workspace);
void multiply_block_diagonal(const Device& device, Rows output, Rows input, const Tiles& tiles, int columns,
                             int groups, std::span<float> workspace);

void spread_streams(const Device& device, Rows streams, Rows input);
void read_streams(const Device& device, Rows output, Rows streams, Rows logits, const StreamMixing& mixing);
void write_streams(const Device& device, Rows streams, Rows branch, Rows logits, const StreamMixing& mixing);

}  // namespace turing::cuda
