#include "compute/cuda/uploader.hpp"

#include <algorithm>
#include <utility>

#include "base/arithmetic.hpp"
#include "base/error.hpp"
#include "base/half.hpp"
#include "base/platform.hpp"

namespace turing::cuda {
namespace {

// Not worth the milliseconds that threads and pinning take to set up.
constexpr int64_t kSmallBytes = 128 << 10;
// Several for each reader in a piece, so that none is long awaited.
constexpr int64_t kReadBytes = 256 << 10;
// A source that reorders the rows of each head reads whole heads much faster than parts.
constexpr int kHeadRows = 128;

[[noreturn]] void fail_of_overflow() {
  fail("a matrix has weights beyond {}, the largest that the CUDA back end holds", kMaxHalf);
}

Stream make_stream() {
  cudaStream_t stream = nullptr;
  check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
  return Stream(stream);
}

}  // namespace

void refuse_overflow(const Device& device, int* flag) {
  int overflowed = 0;
  check(cudaMemcpyAsync(&overflowed, flag, sizeof(int), cudaMemcpyDeviceToHost, device.stream));
  device.wait();
  if (overflowed == 0) return;
  check(cudaMemsetAsync(flag, 0, sizeof(int), device.stream));
  fail_of_overflow();
}

Uploader::Uploader(const Device& device, size_t piece_bytes, const DirectReader::Options& direct)
    : device_(device),
      piece_bytes_(piece_bytes),
      overflows_(allocate_pinned(kSlots * sizeof(int))),
      direct_(direct) {
  for (Slot& slot : slots_) {
    slot.stream = make_stream();
    slot.staged = device.allocate(piece_bytes + 2 * DirectReader::kBlockBytes);
    *overflow_of(slot) = 0;
  }
  device.wait();  // they are cleared on its stream
}

void Uploader::send(const Tiles& tiles, const MatrixSource& source, OnArrival on_arrival) {
  invariant(source.rows > 0 && source.columns > 0, "a matrix has weights");
  try {
    send_pieces(tiles, source);
  } catch (...) {
    drain();
    failure_ = nullptr;
    throw;
  }
  slot_of(pieces_sent_ - 1).on_arrival = std::move(on_arrival);
}

void Uploader::drain() {
  for (size_t i = 0; i < kSlots; ++i) land(slot_of(pieces_sent_ + i));
}

void Uploader::enqueue(const Tiles& tiles, const MatrixSource& source) {
  device_.wait();
  send(tiles, source, nullptr);
}

void Uploader::finish() {
  drain();
  if (failure_) std::rethrow_exception(std::exchange(failure_, nullptr));
}

void Uploader::send_pieces(const Tiles& tiles, const MatrixSource& source) {
  const int most_rows = static_cast<int>(piece_bytes_ / source.row_bytes());
  if (most_rows == 0) fail("a matrix of {} columns is too wide for the CUDA back end", source.columns);
  const int even_rows = divide_up(source.rows, divide_up(source.rows, most_rows));
  const int piece_rows = std::min(round_up(even_rows, kHeadRows), most_rows);

  bool is_direct = direct_.suits(source);
  for (int first = 0; first < source.rows; first += piece_rows) {
    const int rows = std::min(piece_rows, source.rows - first);
    Slot& slot = slot_of(pieces_sent_++);
    land(slot);
    slot.is_busy = true;
    const std::byte* stored =
        is_direct ? direct_.read(source, first, rows, slot.staged.as<std::byte>(), readers()) : nullptr;
    is_direct = stored != nullptr;
    if (!is_direct) stored = copy_through_host(slot, source, first, rows);
    repack(device_, slot.stream.get(), tiles, stored, first, rows, source.columns, overflow_of(slot));
  }
}

const std::byte* Uploader::copy_through_host(Slot& slot, const MatrixSource& source, int first_row,
                                             int rows) {
  PinnableMemory& host = slot.host ? *slot.host : slot.host.emplace(piece_bytes_);
  const int64_t row_bytes = source.row_bytes(), bytes = rows * row_bytes;
  if (bytes <= kSmallBytes) {
    source.read(first_row, rows, host.data());
  } else {
    int share = std::clamp(static_cast<int>(kReadBytes / row_bytes), 1, divide_up(rows, readers().size()));
    if (4 * share > kHeadRows) share = round_up(share, kHeadRows);
    readers().run(divide_up(rows, share), [&](int task, int) {
      const int skipped = task * share;
      source.read(first_row + skipped, std::min(share, rows - skipped), host.data() + skipped * row_bytes);
    });
    if (!std::exchange(slot.has_tried_pinning, true)) host.pin();  // now that the readers have made its pages
  }
  std::byte* staged = slot.staged.as<std::byte>().data();
  check(cudaMemcpyAsync(staged, host.data(), bytes, cudaMemcpyHostToDevice, slot.stream.get()));
  return staged;
}

ThreadPool& Uploader::readers() { return readers_ ? *readers_ : readers_.emplace(usable_cores()); }

int* Uploader::overflow_of(const Slot& slot) const {
  return reinterpret_cast<int*>(overflows_.get()) + (&slot - slots_.data());
}

// Slots land in the order in which they were filled, so a failure goes to the matrix that caused it.
void Uploader::land(Slot& slot) {
  if (!std::exchange(slot.is_busy, false)) return;
  try {
    check(cudaStreamSynchronize(slot.stream.get()));
    if (std::exchange(*overflow_of(slot), 0) != 0) fail_of_overflow();
  } catch (const Error&) {
    failure_ = std::current_exception();
  }
  if (slot.on_arrival) std::exchange(slot.on_arrival, nullptr)(std::exchange(failure_, nullptr));
}

}  // namespace turing::cuda
