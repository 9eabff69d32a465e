#include "compute/cpu/cpu_latent.hpp"

#include <cmath>

#include "base/error.hpp"
#include "compute/cpu/cpu_streams.hpp"
#include "compute/cpu/entry_attention.hpp"
#include "compute/cpu/products.hpp"
#include "compute/host_entries.hpp"

namespace turing::cpu {
namespace {

static_assert(kGroupRowMultiple % kPanelRows == 0);

constexpr size_t kGroupInputBytes = 512 << 10;  // for a thread's run of tokens, in one group
constexpr int kMaxTokenRun = 48;

class CpuLatent final : public Latent {
 public:
  CpuLatent(Workers& workers, WeightMemory& weights) : workers_(workers), weights_(weights) {}

  std::unique_ptr<EntryPages> allocate_pages(EntryShape shape) override {
    return std::make_unique<HostEntries>(shape);
  }
  void reserve_selection(int entries) override { attention_.reserve_selection(entries); }
  void select(const SelectArgs& args, const Batch& batch) override { attention_.select(args, batch); }
  void attend(const AttendEntriesArgs& args, const Batch& batch) override { attention_.attend(args, batch); }
  Streams& streams() override { return streams_; }

  void copy_page(EntryPages& cache, int from, int to) override {
    static_cast<HostEntries&>(cache).copy_page(from, to);
  }

  void store(EntryPages& cache, Rows front, Rows back, const Batch& batch) override {
    workers_.for_each_row(front.count, cache.shape.width, [&](int row, int) {
      if (!cache.shape.ends_at(batch.positions[row])) return;
      Half* entry = HostEntries::Sequence(cache, batch, row)[batch.positions[row] / cache.shape.span];
      for (const Rows part : {front, back}) {
        // The kernel writes whole vectors, and the next entry may be another thread's.
        const int whole = part.width / 16 * 16;
        workers_.kernels.to_halves(entry, part.row(row), whole);
        entry = std::transform(part.row(row) + whole, part.row(row + 1), entry + whole, to_clamped_half);
      }
    });
  }

  void turn(Rows rows, int head_width, const Turning& turning, const Batch& batch) override {
    const Rotary& rotary = turning.rotary;
    const int step = turning.pairs_are_neighbours ? 2 : 1,
              gap = turning.pairs_are_neighbours ? 1 : rotary.pairs;
    workers_.for_each_row(rows.count, rows.width, [&](int row, int) {
      const int position = batch.positions[row] - turning.lag;
      float cosines[kMaxEntryWidth / 2], sines[kMaxEntryWidth / 2];
      for (int i = 0; i < rotary.pairs; ++i) {
        const float angle =
            static_cast<float>(turning.is_backwards ? -position : position) * rotary.frequencies[i];
        cosines[i] = std::cos(angle) * rotary.scale;
        sines[i] = std::sin(angle) * rotary.scale;
      }
      for (int end = head_width; end <= rows.width; end += head_width) {
        float* pair = rows.row(row) + end - 2 * rotary.pairs;
        for (int i = 0; i < rotary.pairs; ++i, pair += step) {
          const float x = pair[0], y = pair[gap];
          pair[0] = x * cosines[i] - y * sines[i];
          pair[gap] = y * cosines[i] + x * sines[i];
        }
      }
    });
  }

  void pool(const PoolArgs& args, const Batch& batch) override {
    const int width = args.output.width, gates = args.gate_count();
    workers_.for_each_row(args.output.count, args.members.shape.width, [&](int row, int) {
      const int end = batch.positions[row] + 1, own = end - args.span;
      if (end % args.span != 0) return std::fill(args.output.row(row), args.output.row(row + 1), 0.0F);
      const HostEntries::Sequence entries(args.members, batch, row);
      PoolMember members[2 * kMaxSpan];
      int count = 0;
      for (int position = args.overlaps && own > 0 ? own - args.span : own; position < end; ++position) {
        const int first = args.overlaps && position >= own ? width : 0;
        const Half* values = entries[position] + first;
        members[count++] = {values, values + gates, args.bias + position % args.span * gates + first};
      }
      kernels_.pool(args.output.row(row), members, count, width);
    });
  }

  // A task is a run of tokens times some panels of one group, and prepares its own input.
  void multiply_groups(Rows output, Rows input, const Matrix& matrix, int groups) override {
    invariant(matrix.rows % (groups * kGroupRowMultiple) == 0 && matrix.columns <= kMaxGroupColumns,
              "a group is whole panels, within the limit");
    weights_.fill(matrix);
    const auto& packed = static_cast<const PackedMatrix&>(matrix);
    const size_t stride = input_row_bytes(matrix);
    const int panels = packed.panels / groups, input_width = input.width / groups;
    const int token_run = std::min<int>(kMaxTokenRun, kGroupInputBytes / stride);
    const int runs = divide_up(input.count, token_run);
    const int panel_run =
        round_up(divide_up(panels * groups * runs, 4 * workers_.pool.size()), workers_.streams);
    const int pieces = divide_up(panels, panel_run);

    workers_.pool.run(groups * runs * pieces, [&](int task, int thread) {
      const int group = task / pieces / runs, first_panel = task % pieces * panel_run;
      const int first_token = task / pieces % runs * token_run,
                tokens = std::min(token_run, input.count - first_token);
      std::byte* prepared = inputs_.as<std::byte>() + thread * kGroupInputBytes;
      float* out = output.row(first_token) + group * (output.width / groups);
      for (int token = 0; token < tokens; ++token) {
        const float* features = input.row(first_token + token) + group * input_width;
        prepare(prepared + token * stride, features, matrix);
        if (first_panel > 0) continue;
        std::copy(features + matrix.columns, features + input_width,
                  out + static_cast<size_t>(token) * output.width + panels * kPanelRows);
      }
      multiply_panels(workers_, packed,
                      {group * panels + first_panel, std::min(panel_run, panels - first_panel)}, nullptr,
                      prepared, {out + first_panel * kPanelRows, tokens, output.width}, Write::kReplace);
    });
  }

 private:
  void prepare(std::byte* out, const float* features, const Matrix& matrix) const {
    if (reads_slices(matrix.type))
      return workers_.kernels.quantise(reinterpret_cast<InputSlice*>(out), features,
                                       matrix.columns / kSliceColumns);
    auto* floats = reinterpret_cast<float*>(out);
    std::fill(std::copy_n(features, matrix.columns, floats), floats + round_up(matrix.columns, kSliceColumns),
              0.0F);
  }

  Workers& workers_;
  WeightMemory& weights_;
  const LatentKernels& kernels_ = workers_.kernels.latent;
  EntryAttention attention_{workers_, kernels_};
  CpuStreams streams_{workers_};
  VirtualMemory inputs_{workers_.pool.size() * kGroupInputBytes};
};

}  // namespace

std::unique_ptr<Latent> make_cpu_latent(Workers& workers, WeightMemory& weights) {
  return std::make_unique<CpuLatent>(workers, weights);
}

}  // namespace turing::cpu
