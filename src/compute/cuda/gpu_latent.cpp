#include "compute/cuda/gpu_latent.hpp"

#include "base/error.hpp"
#include "compute/cuda/kernels/latent.hpp"
#include "compute/cuda/matrix_loader.hpp"

namespace turing::cuda {
namespace {

struct DeviceEntries final : EntryPages {
  using EntryPages::EntryPages;
  void lend(int first, int count) override { memory.lend(first, count); }
  void reclaim(int first, int count) override { memory.reclaim(first, count); }
  std::span<std::byte> bytes_of(int page) const override { return memory.pages(page, 1); }

  PageMemory memory;
};

Entries entries_of(const EntryPages* cache, const Batch& batch) {
  if (cache == nullptr) return {};
  return {static_cast<const DeviceEntries*>(cache)->memory.as<uint16_t>().data(), cache->shape,
          cache->shape.tables_in(batch)};
}

StepRows rows_of(const Batch& batch) {
  return {batch.positions.data(), batch.sequences.data(), static_cast<int>(batch.sequences.size())};
}

class GpuLatent final : public Latent, Streams {
 public:
  GpuLatent(const Device& device, Borrower& borrower, const DeviceMemory& workspace)
      : device_(device), borrower_(borrower), workspace_(workspace) {}

  std::unique_ptr<EntryPages> allocate_pages(EntryShape shape) override {
    auto pages = std::make_unique<DeviceEntries>(shape);
    pages->memory = {device_, borrower_, shape.pages,
                     sizeof(uint16_t) * shape.page_entries() * round_up(shape.width, kEntryAlignment)};
    return pages;
  }

  void reserve_selection(int entries) override {
    if (entries <= most_candidates_) return;
    most_candidates_ = entries;
    scores_ = device_.allocate(sizeof(float) * kSelectedRows * entries);
  }

  void copy_page(EntryPages& cache, int from, int to) override {
    const PageMemory& memory = static_cast<DeviceEntries&>(cache).memory;
    const std::span source = memory.pages(from, 1);
    check(cudaMemcpyAsync(memory.pages(to, 1).data(), source.data(), source.size(), cudaMemcpyDeviceToDevice,
                          device_.stream));
  }

  void store(EntryPages& cache, Rows front, Rows back, const Batch& batch) override {
    store_entries(device_, entries_of(&cache, batch), front, back, rows_of(batch));
  }

  void turn(Rows rows, int head_width, const Turning& turning, const Batch& batch) override {
    cuda::turn(device_, rows, head_width, turning, rows_of(batch));
  }

  void pool(const PoolArgs& args, const Batch& batch) override {
    cuda::pool(device_, {args.output, entries_of(&args.members, batch), args.bias, args.span, args.overlaps},
               rows_of(batch));
  }

  void select(const SelectArgs& args, const Batch& batch) override {
    invariant(most_candidates_ > 0, "a selection was reserved");
    const Rows scores{scores_.as<float>().data(), kSelectedRows, most_candidates_};
    cuda::select(device_, {args.chosen, args.queries, args.weights, entries_of(&args.keys, batch), scores},
                 rows_of(batch));
  }

  void attend(const AttendEntriesArgs& args, const Batch& batch) override {
    invariant(args.entry_width() <= kMaxEntryWidth, "entries are within the limit");
    const auto& [first, second] = args.sources;
    attend_entries(device_,
                   {args.output,
                    args.queries,
                    {entries_of(first.cache, batch), entries_of(second.cache, batch)},
                    {first.sight, second.sight},
                    args.heads(),
                    args.scale,
                    args.sinks},
                   rows_of(batch), workspace_.as<float>());
  }

  void multiply_groups(Rows output, Rows input, const Matrix& matrix, int groups) override {
    invariant(matrix.rows % (groups * kGroupRowMultiple) == 0, "a group is whole panels");
    multiply_block_diagonal(device_, output, input, tiles_of(matrix), matrix.columns, groups,
                            workspace_.as<float>());
  }

  Streams& streams() override { return *this; }

 private:
  void spread(Rows streams, Rows input) override { spread_streams(device_, streams, input); }

  void read(Rows output, Rows streams, Rows logits, const StreamMixing& mixing) override {
    read_streams(device_, output, streams, logits, mixing);
  }

  void write(Rows streams, Rows branch, Rows logits, const StreamMixing& mixing) override {
    write_streams(device_, streams, branch, logits, mixing);
  }

  const Device& device_;
  Borrower& borrower_;
  const DeviceMemory& workspace_;
  int most_candidates_ = 0;
  DeviceMemory scores_;
};

}  // namespace

std::unique_ptr<Latent> make_gpu_latent(const Device& device, Borrower& borrower,
                                        const DeviceMemory& workspace) {
  return std::make_unique<GpuLatent>(device, borrower, workspace);
}

}  // namespace turing::cuda
