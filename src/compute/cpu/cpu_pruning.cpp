#include "compute/cpu/cpu_pruning.hpp"

#include <algorithm>
#include <utility>
#include <vector>

#include "base/arithmetic.hpp"
#include "compute/cpu/pruning_kernels.hpp"

namespace turing::cpu {
namespace {

constexpr int kSegmentChannels = 256;
constexpr int kSegmentSlices = kSegmentChannels / kSliceInputs;
static_assert(kSegmentSlices % kByteRunSlices == 0);
constexpr int kStripChannels = 4096;  // at most, so that a slice's sums stay in the first-level cache
constexpr int kPassRows = 16;         // share the weights while those are in the cache
constexpr int kSumOutputs = 1024;

struct Columns {
  const std::byte* slice(int index) const { return memory + layout.scales_at(index); }

  ColumnLayout layout;
  std::byte* memory = nullptr;
};

// Memory is read faster the longer each column is. So there are as few strips as keep every thread busy, and
// where their types allow, a strip's gate and up are one matrix.
struct Strip {
  int padded() const { return round_up(channels, kColumnTile); }

  int first;
  int channels;
  std::vector<Columns> matrices;  // their outputs are the gate's, padded, and then those of up
};

struct Layer final : PrunedWeights {
  std::vector<Strip> strips;
  Columns down;
  VirtualMemory memory;
};

struct Room {
  float totals[kPassRows * 2 * kStripChannels];
  KeptSlice kept[kPassRows * kStripChannels / kSliceInputs];
};

std::vector<Strip> cut_strips(const PrunedSources& sources, int threads) {
  const int hidden = sources.gate.rows, width = sources.gate.columns,
            segments = divide_up(hidden, kSegmentChannels);
  const int count = std::min(segments, round_up(divide_up(hidden, kStripChannels), threads));
  const auto start = [&](int strip) { return std::min(segments * strip / count * kSegmentChannels, hidden); };
  std::vector<Strip> strips;
  for (int index = 0; index < count; ++index) {
    Strip& strip = strips.emplace_back(Strip{start(index), start(index + 1) - start(index)});
    const bool joins = column_type(sources.gate.type) == column_type(sources.up.type);
    strip.matrices.push_back({column_layout(sources.gate.type, (joins ? 2 : 1) * strip.padded(), width)});
    if (!joins) strip.matrices.push_back({column_layout(sources.up.type, strip.padded(), width)});
  }
  return strips;
}

void pack(const MatrixSource& source, const Columns& columns, int first_output) {
  pack_columns(source, columns.layout, first_output, columns.memory);
}

void start_from_bias(float* totals, const float* bias, int first, int count) {
  bias != nullptr ? std::copy_n(bias + first, count, totals) : std::fill_n(totals, count, 0.0F);
}

int sum_floats(int width) { return std::max(width, 2 * kStripChannels); }

}  // namespace

std::unique_ptr<PrunedWeights> CpuPruning::load(const PrunedSources& sources) {
  const MatrixSource& down = sources.down;
  auto layer = std::make_unique<Layer>();
  layer->strips = cut_strips(sources, workers_.pool.size());
  layer->down = {column_layout(down.type, down.rows, down.columns)};
  layer->memory = VirtualMemory(column_layout(sources.gate.type, down.columns, down.rows).bytes +
                                    column_layout(sources.up.type, down.columns, down.rows).bytes +
                                    layer->down.layout.bytes,
                                VirtualMemory::Pages::kHuge);
  auto* next = layer->memory.as<std::byte>();
  for (Strip& strip : layer->strips) {
    for (Columns& columns : strip.matrices) columns.memory = std::exchange(next, next + columns.layout.bytes);
  }
  layer->down.memory = next;

  workers_.pool.run(static_cast<int>(layer->strips.size()), [&](int index, int) {
    const Strip& strip = layer->strips[index];
    pack(slice_rows(sources.gate, strip.first, strip.channels), strip.matrices.front(), 0);
    pack(slice_rows(sources.up, strip.first, strip.channels), strip.matrices.back(),
         strip.matrices.size() == 1 ? strip.padded() : 0);
  });
  workers_.pool.run(divide_up(down.rows, kColumnTile), [&](int tile, int) {
    const int first = tile * kColumnTile;
    pack(slice_rows(down, first, std::min(kColumnTile, down.rows - first)), layer->down, first);
  });
  width_ = std::max(width_, layer->down.layout.outputs);
  segments_ = std::max(segments_, divide_up(down.columns, kSegmentChannels));
  return layer;
}

void CpuPruning::reserve() {
  if (width_ == 0) return;
  inputs_ = VirtualMemory(sizeof(KeptSlice) * kPassRows * width_ / kSliceInputs);
  partials_ = VirtualMemory(sizeof(float) * kPassRows * segments_ * width_);
  rooms_ = VirtualMemory(sizeof(Room) * workers_.pool.size());
  sums_ = VirtualMemory(sizeof(float) * sum_floats(width_) * workers_.pool.size());
}

void CpuPruning::feed_forward(const PrunedArgs& args) {
  const int width = args.output.width, slices = width / kSliceInputs;
  const auto strips = static_cast<int>(static_cast<const Layer&>(args.weights).strips.size());
  for (int first = 0; first < std::ssize(args.rows); first += kPassRows) {
    const int rows = std::min(kPassRows, static_cast<int>(args.rows.size()) - first);
    PrunedArgs pass = args;
    pass.rows = args.rows.subspan(first, rows);
    pass.hidden.data = args.hidden.row(first);
    workers_.for_each_row(rows, width, [&](int row, int) {
      float* normed = args.input.scratch.row(pass.rows[row]);
      workers_.kernels.normalize(normed, args.input.rows.row(pass.rows[row]), width, args.input.norm);
      workers_.kernels.pruning.select(inputs_.as<KeptSlice>() + row * slices, normed, args.input_cutoffs,
                                      slices);
    });
    workers_.pool.run(strips, [&](int strip, int thread) { run_strip(pass, strip, thread); });
    const int pieces = divide_up(width, kSumOutputs);
    workers_.pool.run(rows * pieces, [&](int task, int) {
      const int begin = task % pieces * kSumOutputs;
      add_partials(pass, task / pieces, begin, std::min(kSumOutputs, width - begin));
    });
  }
}

void CpuPruning::run_strip(const PrunedArgs& args, int index, int thread) const {
  const PruningKernels& kernels = workers_.kernels.pruning;
  const auto& layer = static_cast<const Layer&>(args.weights);
  const Strip& strip = layer.strips[index];
  Room& room = rooms_.as<Room>()[thread];
  float* sums = sums_.as<float>() + thread * sum_floats(width_);
  const int rows = static_cast<int>(args.rows.size()), padded = strip.padded();
  const auto gates = [&](int row) { return room.totals + row * 2 * padded; };

  for (int row = 0; row < rows; ++row) {
    start_from_bias(gates(row), args.gate_bias, strip.first, strip.channels);
    start_from_bias(gates(row) + padded, args.up_bias, strip.first, strip.channels);
  }
  for (int first = 0; const Columns& columns : strip.matrices) {
    const int slices = columns.layout.slices;
    for (int slice = 0; slice < slices; slice += kSegmentSlices) {
      for (int row = 0; row < rows; ++row) {
        kernels.accumulate(
            {columns.layout, columns.slice(slice), inputs_.as<KeptSlice>() + row * slices + slice,
             std::min(kSegmentSlices, slices - slice), slices - slice, gates(row) + first, sums});
      }
    }
    first += columns.layout.outputs;
  }

  const int slices = strip.channels / kSliceInputs;
  for (int row = 0; row < rows; ++row) {
    float* hidden = args.hidden.row(row) + strip.first;
    std::copy_n(gates(row), strip.channels, hidden);
    workers_.kernels.activate(hidden, gates(row) + padded, strip.channels, args.activation);
    kernels.select(room.kept + row * slices, hidden, args.hidden_cutoffs + strip.first, slices);
  }

  for (int slice = 0; slice < slices; slice += kSegmentSlices) {
    const int at = strip.first / kSliceInputs + slice;
    for (int row = 0; row < rows; ++row) {
      float* totals = partial(row, at / kSegmentSlices);
      std::fill_n(totals, layer.down.layout.outputs, 0.0F);
      kernels.accumulate({layer.down.layout, layer.down.slice(at), room.kept + row * slices + slice,
                          std::min(kSegmentSlices, slices - slice), slices - slice, totals, sums});
    }
  }
}

void CpuPruning::add_partials(const PrunedArgs& args, int row, int first, int count) const {
  float* output = args.output.row(args.rows[row]) + first;
  start_from_bias(output, args.down_bias, first, count);
  for (int segment = 0; segment < divide_up(args.hidden.width, kSegmentChannels); ++segment)
    workers_.kernels.scale(output, partial(row, segment) + first, count, {}, Write::kAdd);
}

float* CpuPruning::partial(int row, int segment) const {
  return partials_.as<float>() + static_cast<size_t>(row * segments_ + segment) * width_;
}

}  // namespace turing::cpu
