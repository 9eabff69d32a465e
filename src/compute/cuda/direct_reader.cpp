#include "compute/cuda/direct_reader.hpp"

#include <cuda_runtime.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <vector>

#include "base/arithmetic.hpp"
#include "base/file.hpp"
#include "base/platform.hpp"

namespace turing::cuda {
namespace {

constexpr size_t kRequestBytes = 1 << 20;
// The most that any stored block asks for. Rows keep the place in a disk's block that they have in the file.
constexpr uint64_t kRowAlignment = 4;

bool is_reported_cached(const File& file, uint64_t offset, size_t bytes) {
  const auto page = static_cast<size_t>(sysconf(_SC_PAGESIZE));
  std::vector<unsigned char> pages(divide_up(bytes, page));
  void* mapping = mmap(nullptr, bytes, PROT_NONE, MAP_SHARED, file.descriptor(),
                       static_cast<off_t>(offset / page * page));
  if (mapping == MAP_FAILED) return false;
  mincore(mapping, bytes, pages.data());
  munmap(mapping, bytes);
  return 2 * std::ranges::count_if(pages, [](unsigned char state) { return (state & 1) != 0; }) >
         std::ssize(pages);
}

// To a user who may not write to a file, Linux reports every page as cached, even one far past its end.
bool is_mostly_cached(const MatrixSource& source) {
  const File& file = *source.file;
  return is_reported_cached(file, source.offset, source.bytes()) &&
         !is_reported_cached(file, file.size() + (1 << 30), 1);
}

}  // namespace

DirectReader::~DirectReader() {
  for (const auto& [base, is_registered] : buffers_) {
    if (is_registered) cufile_->release_buffer(base);
  }
  for (const auto& [file, opened] : files_) {
    if (opened.handle != nullptr) cufile_->release_file(opened.handle);
    if (opened.descriptor >= 0) close(opened.descriptor);
  }
}

bool DirectReader::suits(const MatrixSource& source) {
  if (options_.use == DirectStorage::kNever || source.file == nullptr || source.offset % kRowAlignment != 0)
    return false;
  if (options_.use == DirectStorage::kWhereFaster &&
      (source.file->size() < options_.least_file_bytes || is_mostly_cached(source))) {
    return false;
  }
  const auto [entry, is_new] = files_.try_emplace(source.file);
  if (is_new) entry->second = open(*source.file);
  return entry->second.works;
}

const std::byte* DirectReader::read(const MatrixSource& source, int first_row, int rows,
                                    std::span<std::byte> buffer, ThreadPool& readers) {
  // Into a buffer that it refuses, cuFile still reads, through one of its own on the device.
  if (!buffers_.contains(buffer.data()))
    buffers_[buffer.data()] = cufile_->register_buffer(buffer.data(), buffer.size(), 0).error == 0;

  Opened& opened = files_.at(source.file);
  const uint64_t offset = source.offset + first_row * source.row_bytes();
  const size_t skipped = offset % kBlockBytes, bytes = skipped + rows * source.row_bytes();
  std::atomic<bool> is_whole = true;
  readers.run(static_cast<int>(divide_up(bytes, kRequestBytes)), [&](int request, int) {
    const size_t at = request * kRequestBytes, wanted = std::min(kRequestBytes, bytes - at);
    cudaSetDevice(0);  // cuFile works in the calling thread's context
    const ssize_t count = cufile_->read(opened.handle, buffer.data(), round_up(wanted, kBlockBytes),
                                        static_cast<off_t>(offset - skipped + at), static_cast<off_t>(at));
    if (count < static_cast<ssize_t>(wanted)) is_whole = false;
  });
  opened.works = is_whole && !source.file->has_changed();
  return opened.works ? &buffer[skipped] : nullptr;
}

DirectReader::Opened DirectReader::open(const File& file) {
  cufile_ = options_.open();
  if (cufile_ == nullptr) return {};
  CuFile::Description description{.descriptor = reopen_uncached(file.descriptor())};
  void* handle = nullptr;
  const bool works = description.descriptor >= 0 && cufile_->register_file(&handle, &description).error == 0;
  return {description.descriptor, works ? handle : nullptr, works};
}

}  // namespace turing::cuda
