#include "compute/cpu/recurrence.hpp"

namespace turing::cpu {
namespace {

constexpr int kChannelRun = 256;  // whose weights and history stay in the first-level cache

float* slot_of(StateSlots slots, const Batch& batch, int sequence) {
  return slots.data + batch.states[sequence] * slots.stride;
}

}  // namespace

void CpuRecurrence::convolve(const ConvolveArgs& args, const Batch& batch) {
  size_t channels = 0;
  int runs = 0;
  for (const Rows& part : args.parts) {
    channels += part.width;
    runs += divide_up(part.width, kChannelRun);
  }
  workers_.pool.run(static_cast<int>(batch.sequences.size()) * runs, [&](int task, int) {
    const SequenceRows& sequence = batch.sequences[task / runs];
    const Rows* part = args.parts;
    int first = task % runs * kChannelRun;
    size_t before = 0;  // channels in earlier parts
    for (; first >= part->width; ++part) {
      first -= round_up(part->width, kChannelRun);
      before += part->width;
    }
    kernels_.convolve(
        {.rows = part->row(sequence.first_row) + first,
         .row_stride = static_cast<size_t>(part->width),
         .row_count = sequence.row_count,
         .first_position = batch.positions[sequence.first_row],
         .channels = std::min(kChannelRun, part->width - first),
         .weights = args.weights + before + first,
         .weight_stride = channels,
         .taps = args.taps,
         .history = slot_of(args.history, batch, task / runs) + (before + first) * (args.taps - 1)});
  });
}

void CpuRecurrence::delta_rule(const DeltaArgs& args, const Batch& batch) {
  const DeltaShape& shape = args.shape;
  // Each piece of a head prepares the queries and keys again, so heads are cut only to keep threads busy. One
  // long prompt may be nearly all of a step, whatever the number of sequences.
  const int wanted = divide_up(2 * workers_.pool.size(), shape.value_heads);
  const int columns = round_up(divide_up(shape.value_width, wanted), kStateColumns);
  const int pieces = divide_up(shape.value_width, columns), each = shape.value_heads * pieces;
  workers_.pool.run(static_cast<int>(batch.sequences.size()) * each, [&](int task, int) {
    const SequenceRows& sequence = batch.sequences[task / each];
    const int head = task % each / pieces, first = task % pieces * columns;
    const int offset = head * shape.head_floats() + first * shape.key_width;
    kernels_.delta_rule({.args = args,
                         .first_row = sequence.first_row,
                         .row_count = sequence.row_count,
                         .starts = batch.positions[sequence.first_row] == 0,
                         .head = head,
                         .key_head = shape.key_head_of(head),
                         .first_column = first,
                         .columns = std::min(columns, shape.value_width - first),
                         .state = slot_of(args.state, batch, task / each) + offset});
  });

  const Rows outputs = args.values.split(shape.value_width), gates = args.gates.split(shape.value_width);
  workers_.for_each_row(outputs.count, outputs.width, [&](int row, int) {
    workers_.kernels.normalize(outputs.row(row), outputs.row(row), outputs.width, args.norm);
    workers_.kernels.activate(gates.row(row), outputs.row(row), outputs.width, args.activation);
  });
}

}  // namespace turing::cpu
