#include "compute/cuda/uploader.hpp"

#include <algorithm>

#include "base/arithmetic.hpp"
#include "base/error.hpp"
#include "base/half.hpp"
#include "base/platform.hpp"

namespace turing::cuda {

void refuse_overflow(const Device& device, int* flag) {
  int overflowed = 0;
  check(cudaMemcpyAsync(&overflowed, flag, sizeof(int), cudaMemcpyDeviceToHost, device.stream));
  device.wait();
  if (overflowed == 0) return;
  check(cudaMemsetAsync(flag, 0, sizeof(int), device.stream));
  fail("a matrix has weights beyond {}, the largest that the CUDA back end holds", kMaxHalf);
}

Uploader::Uploader(const Device& device, size_t piece_bytes)
    : device_(device),
      piece_bytes_(piece_bytes),
      readers_(usable_cores()),
      piece_(device.allocate(piece_bytes)),
      overflow_(device.allocate(sizeof(int))) {
  for (Pinned& pinned : pinned_) pinned = {allocate_pinned(piece_bytes), make_event()};
}

std::unique_ptr<TiledMatrix> Uploader::upload(const MatrixSource& source) {
  auto matrix = std::make_unique<TiledMatrix>(source.type, source.rows, source.columns);
  const int chunks = divide_up(source.columns, kChunkColumns);
  matrix->memory =
      device_.allocate(tile_bytes(source.type) * chunks * (round_up(source.rows, kPanelRows) / kTileRows));
  matrix->tiles = {matrix->memory.as<std::byte>().data(), source.type, source.rows, chunks};
  enqueue(matrix->tiles, source);
  finish();
  return matrix;
}

void Uploader::enqueue(const Tiles& tiles, const MatrixSource& source) {
  const size_t row_bytes = source.row_bytes();
  const int piece_rows = static_cast<int>(piece_bytes_ / row_bytes);
  if (piece_rows == 0) fail("a matrix of {} columns is too wide for the CUDA back end", source.columns);

  std::byte* piece = piece_.as<std::byte>().data();
  for (int first = 0; first < source.rows; first += piece_rows) {
    const Pinned& pinned = pinned_[pieces_sent_++ % 2];
    const int rows = std::min(piece_rows, source.rows - first), share = divide_up(rows, readers_.size());
    check(cudaEventSynchronize(pinned.fetched.get()));
    readers_.run(divide_up(rows, share), [&](int task, int) {
      const int skipped = task * share;
      source.read(first + skipped, std::min(share, rows - skipped), pinned.data.get() + skipped * row_bytes);
    });
    check(
        cudaMemcpyAsync(piece, pinned.data.get(), rows * row_bytes, cudaMemcpyHostToDevice, device_.stream));
    check(cudaEventRecord(pinned.fetched.get(), device_.stream));
    repack(device_, tiles, piece, first, rows, source.columns, overflow_.as<int>().data());
  }
}

void Uploader::finish() { refuse_overflow(device_, overflow_.as<int>().data()); }

}  // namespace turing::cuda
