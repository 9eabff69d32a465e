#pragma once

#include <array>
#include <exception>
#include <functional>
#include <optional>

#include "base/thread_pool.hpp"
#include "compute/cuda/direct_reader.hpp"
#include "compute/cuda/kernels/kernels.hpp"
#include "compute/cuda/pinnable_memory.hpp"
#include "formats/matrix_source.hpp"

namespace turing::cuda {

// Fails if `flag`, the device's, was set by `retile`, and clears it.
void refuse_overflow(const Device& device, int* flag);

// Reads a piece of a matrix into one pinned buffer while the device fetches and repacks the pieces before it,
// each on its buffer's stream. One thread at a time uses it.
class Uploader {
 public:
  // Is given null, or why the tiles are wrong.
  using OnArrival = std::function<void(std::exception_ptr)>;

  // Smaller pieces cross the link more slowly, and larger ones take longer to pin.
  static constexpr size_t kPieceBytes = (16 << 20) - 2 * DirectReader::kBlockBytes;

  explicit Uploader(const Device& device, size_t piece_bytes = kPieceBytes,
                    const DirectReader::Options& direct = {});
  Uploader(const Uploader&) = delete;
  ~Uploader() { drain(); }

  // Reads all of `source` and sends it on its way to `tiles`, which are zero already. Unless that fails, a
  // later call tells `on_arrival`. If it does, nothing is left on its way.
  void send(const Tiles& tiles, const MatrixSource& source, OnArrival on_arrival);
  // Waits for all that was sent.
  void drain();

  // The same for many matrices that stand or fall together, in memory that the device's stream is clearing.
  void enqueue(const Tiles& tiles, const MatrixSource& source);
  void finish();

 private:
  struct Slot {
    Stream stream;
    std::optional<PinnableMemory> host;
    bool has_tried_pinning = false;
    DeviceMemory staged;
    bool is_busy = false;
    OnArrival on_arrival;  // with a matrix's last piece
  };

  static constexpr size_t kSlots = 3;

  void send_pieces(const Tiles& tiles, const MatrixSource& source);
  const std::byte* copy_through_host(Slot& slot, const MatrixSource& source, int first_row, int rows);
  ThreadPool& readers();
  Slot& slot_of(size_t piece) { return slots_[piece % kSlots]; }
  int* overflow_of(const Slot& slot) const;
  void land(Slot& slot);

  const Device& device_;
  size_t piece_bytes_;
  std::optional<ThreadPool> readers_;
  PinnedMemory overflows_;  // a flag for each slot, which its kernel sets
  std::array<Slot, kSlots> slots_;
  DirectReader direct_;
  size_t pieces_sent_ = 0;
  std::exception_ptr failure_;  // of the pieces that have landed since anyone was told
};

}  // namespace turing::cuda
