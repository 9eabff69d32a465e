#include "compute/cuda/matrix_ring.hpp"

#include <algorithm>
#include <utility>

#include "formats/packing.hpp"

namespace turing::cuda {
namespace {

using Stored = MatrixRing::Stored;

size_t tiled_bytes(const Stored& matrix) {
  return round_up(matrix_footprint(matrix.type, matrix.rows, matrix.columns), kSlotAlignment);
}

int panels_in_piece(const Stored& matrix, size_t piece_bytes) {
  return std::clamp(static_cast<int>(piece_bytes / panel_bytes(matrix.type, matrix.columns)), 1,
                    divide_up(matrix.rows, kPanelRows));
}

size_t largest_piece(const std::vector<Stored>& matrices, size_t piece_bytes) {
  size_t largest = 0;
  for (const Stored& matrix : matrices)
    largest =
        std::max(largest, panels_in_piece(matrix, piece_bytes) * panel_bytes(matrix.type, matrix.columns));
  return largest;
}

}  // namespace

MatrixRing::MatrixRing(const Device& device, std::vector<Stored> matrices, size_t piece_bytes)
    : device_(device),
      matrices_(std::move(matrices)),
      piece_bytes_(piece_bytes),
      memory_(device.allocate(kRingMatrices * tiled_bytes(std::ranges::max(matrices_, {}, tiled_bytes)))),
      link_(device, largest_piece(matrices_, piece_bytes)) {
  const int count = static_cast<int>(matrices_.size());
  for (int matrix = 0; matrix < count; ++matrix) successors_.push_back((matrix + 1) % count);
  for (int matrix = 0; matrix < count; ++matrix) bring(matrix);
  link_.check_range();
}

Tiles MatrixRing::bring(int matrix) {
  if (last_) successors_[*last_] = matrix;
  last_ = matrix;
  check(cudaEventRecord(released_.get(), device_.stream));
  arrivals_.erase(arrivals_.begin(), std::ranges::find(arrivals_, matrix, &Arrival::matrix));
  if (arrivals_.empty()) send(matrix);
  link_.await(arrivals_.front().ticket);
  while (send(successors_[arrivals_.back().matrix])) {
  }
  const auto& [type, rows, columns, panels] = matrices_[matrix];
  return {arrivals_.front().tiles.data(), type, rows, divide_up(columns, kChunkColumns)};
}

bool MatrixRing::send(int matrix) {
  const Stored& stored = matrices_[matrix];
  const std::span all = memory_.as<std::byte>();
  const size_t bytes = tiled_bytes(stored);
  const size_t end = arrivals_.empty() ? 0 : std::to_address(arrivals_.back().tiles.end()) - all.data();
  const std::span tiles = all.subspan(end + bytes <= all.size() ? end : 0, bytes);
  const auto is_in_the_way = [&](const Arrival& other) {
    return other.matrix == matrix || (other.tiles.data() < tiles.data() + bytes &&
                                      tiles.data() < other.tiles.data() + other.tiles.size());
  };
  if (std::ranges::any_of(arrivals_, is_in_the_way)) return false;

  const auto& [type, rows, columns, panels] = stored;
  const size_t each = panel_bytes(type, columns);
  const int most = panels_in_piece(stored, piece_bytes_) * kPanelRows;
  for (int first = 0; first < rows; first += most) {
    const ExpertLayout::Part piece[] = {{type, std::min(most, rows - first), columns, 0, 0}};
    link_.fetch(&tiles[matrix_footprint(type, first, columns)],
                {panels + first / kPanelRows * each, divide_up(piece[0].rows, kPanelRows) * each}, piece,
                released_.get());
  }
  arrivals_.push_back({matrix, tiles, link_.sent()});
  return true;
}

}  // namespace turing::cuda
