#include "base/read_ahead.hpp"

#include <algorithm>
#include <atomic>
#include <set>
#include <thread>
#include <utility>

#include "base/platform.hpp"

namespace turing {
namespace {

constexpr uint64_t kPieceBytes = 8 << 20;
// One reader leaves the disk idle between its requests.
constexpr int kReaders = 3;

// Each aligned piece that an extent touches, once.
std::vector<ReadAhead::Extent> pieces_of(const std::vector<ReadAhead::Extent>& extents) {
  std::vector<ReadAhead::Extent> pieces;
  std::set<std::pair<const File*, uint64_t>> seen;
  for (const auto& [file, offset, bytes] : extents) {
    const uint64_t end = std::min(offset + bytes, file->size());
    for (uint64_t start = offset - offset % kPieceBytes; start < end; start += kPieceBytes) {
      if (seen.emplace(file.get(), start).second)
        pieces.push_back({file, start, std::min(kPieceBytes, file->size() - start)});
    }
  }
  return pieces;
}

}  // namespace

struct ReadAhead::Readers {
  void read() {
    for (size_t index = next++; index < pieces.size(); index = next++) {
      const Extent piece = std::move(pieces[index]);  // so that the last piece closes its file
      read_into_cache(piece.file->descriptor(), piece.offset, piece.bytes);
    }
  }

  std::vector<Extent> pieces;
  std::atomic<size_t> next = 0;
  std::vector<std::jthread> threads;
};

ReadAhead::ReadAhead(const std::vector<Extent>& extents) : readers_(std::make_unique<Readers>()) {
  readers_->pieces = pieces_of(extents);
  for (int i = 0; i < kReaders; ++i) readers_->threads.emplace_back(&Readers::read, readers_.get());
}

ReadAhead::~ReadAhead() { readers_->next = readers_->pieces.size(); }

}  // namespace turing
