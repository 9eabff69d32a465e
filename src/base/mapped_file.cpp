#include "base/mapped_file.hpp"

#include <sys/mman.h>

#include <array>
#include <atomic>
#include <cerrno>
#include <csignal>
#include <cstdint>
#include <cstring>
#include <mutex>

#include "base/error.hpp"
#include "base/platform.hpp"

namespace turing {
namespace {

// A mapping as the signal handler sees it, which can take no lock.
struct Guard {
  std::atomic<void*> data;  // null while it is free
  std::atomic<size_t> bytes;
  std::atomic<bool> is_torn;
};

std::array<Guard, 1024> guards;
struct sigaction earlier_action;

void on_bus_error(int number, siginfo_t* cause, void* /*context*/) {
  for (Guard& guard : guards) {
    void* const data = guard.data;
    const auto offset = reinterpret_cast<uintptr_t>(cause->si_addr) - reinterpret_cast<uintptr_t>(data);
    if (data == nullptr || offset >= guard.bytes) continue;
    guard.is_torn = true;
    if (mmap(data, guard.bytes, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) == data) return;
  }
  sigaction(number, &earlier_action, nullptr);
  raise(number);
}

// The index of its guard, or -1 if none is free.
int start_guarding(void* data, size_t bytes) {
  static std::once_flag installed;
  std::call_once(installed, [] {
    struct sigaction action {};
    action.sa_sigaction = on_bus_error;
    action.sa_flags = SA_SIGINFO;
    sigaction(SIGBUS, &action, &earlier_action);
  });
  for (int index = 0; index < std::ssize(guards); ++index) {
    void* none = nullptr;
    if (!guards[index].data.compare_exchange_strong(none, data)) continue;
    guards[index].is_torn = false;
    guards[index].bytes = bytes;
    return index;
  }
  return -1;
}

}  // namespace

MappedFile::MappedFile(std::shared_ptr<const File> file)
    : file_(std::move(file)),
      data_(mmap(nullptr, file_->size(), PROT_READ, MAP_SHARED, file_->descriptor(), 0)) {
  if (data_ == MAP_FAILED) fail("cannot map {}: {}", file_->path().string(), std::strerror(errno));
  prefer_huge_pages(data_, file_->size());
  guard_ = start_guarding(data_, file_->size());
  if (guard_ < 0) {
    munmap(data_, file_->size());
    fail("cannot map {}: {} files are mapped already", file_->path().string(), guards.size());
  }
}

MappedFile::~MappedFile() {
  guards[guard_].bytes = 0;
  guards[guard_].data = nullptr;
  munmap(data_, file_->size());
}

void MappedFile::check_intact() const {
  if (file_->has_changed())
    fail("{} was changed while in use; replace a model by renaming another onto it", file_->path().string());
  if (guards[guard_].is_torn) fail("cannot read {}: {}", file_->path().string(), std::strerror(EIO));
}

}  // namespace turing
