#include "base/uncached_reader.hpp"

#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <cstring>

#include "base/arithmetic.hpp"
#include "base/error.hpp"
#include "base/platform.hpp"

namespace turing {
namespace {

constexpr size_t kAlignment = 4096;
// A short read is usually followed by its neighbour.
constexpr size_t kShortRead = 64 << 10, kShortReadWindow = 256 << 10;

std::atomic<uint64_t> readers{0};

}  // namespace

struct UncachedReader::Window {
  VirtualMemory memory{kWindowBytes};
  uint64_t reader = 0;
  uint64_t begin = 0;
  uint64_t end = 0;
};

UncachedReader::UncachedReader(const File& file)
    : file_(file), identity_(++readers), direct_(reopen_uncached(file.descriptor())) {}

UncachedReader::~UncachedReader() {
  if (direct_ >= 0) close(direct_);
}

void UncachedReader::read(uint64_t offset, std::span<std::byte> out) const {
  const bool is_short = out.size() < kShortRead;
  while (!out.empty()) {
    const Window& window = window_at(offset, is_short ? kShortReadWindow : out.size());
    const size_t count = std::min<uint64_t>(out.size(), window.end - offset);
    std::memcpy(out.data(), window.memory.as<std::byte>() + (offset - window.begin), count);
    offset += count;
    out = out.subspan(count);
  }
}

const UncachedReader::Window& UncachedReader::window_at(uint64_t offset, size_t wanted) const {
  thread_local Window latest, earlier;
  const auto holds = [&] {
    return latest.reader == identity_ && latest.begin <= offset && offset < latest.end;
  };
  if (!holds()) std::swap(latest, earlier);
  if (holds()) return latest;

  latest.reader = 0;
  latest.begin = offset / kAlignment * kAlignment;
  const size_t bytes = std::min<uint64_t>(kWindowBytes, round_up(offset + wanted - latest.begin, kAlignment));
  const int descriptor = direct_ >= 0 ? direct_ : file_.descriptor();
  ssize_t count = 0;
  do {
    count = pread(descriptor, latest.memory.as<std::byte>(), bytes, static_cast<off_t>(latest.begin));
  } while (count < 0 && errno == EINTR);
  if (count < 0) fail("cannot read {}: {}", file_.path().string(), std::strerror(errno));
  if (direct_ < 0) drop_from_cache(descriptor, latest.begin, bytes);
  latest.end = latest.begin + count;
  if (latest.end <= offset || file_.has_changed())
    fail("{} has changed since the model was loaded", file_.path().string());
  latest.reader = identity_;
  return latest;
}

}  // namespace turing
