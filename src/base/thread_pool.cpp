#include "base/thread_pool.hpp"

#include <chrono>
#include <system_error>
#include <utility>

#include "base/error.hpp"

namespace turing {
namespace {

constexpr int kMaxThreads = 1024;
// Long enough to bridge the sampling between two steps; waking a sleeper costs tens of microseconds.
constexpr std::chrono::microseconds kSpinTime{1000};

void relax() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("yield");
#endif
}

template <class Ready>
void await(const std::atomic<int>& value, Ready ready) {
  const auto deadline = std::chrono::steady_clock::now() + kSpinTime;
  for (int spins = 1;; ++spins) {
    const int seen = value.load(std::memory_order_acquire);
    if (ready(seen)) return;
    if (spins % 256 != 0) {
      relax();
    } else if (std::chrono::steady_clock::now() < deadline) {
      std::this_thread::yield();  // with more threads than cores, the one we wait for may need this core
    } else {
      value.wait(seen);
    }
  }
}

}  // namespace

ThreadPool::ThreadPool(int threads) {
  if (threads < 1 || threads > kMaxThreads)
    fail("threads must be from 1 to {}, not {}", kMaxThreads, threads);
  try {
    for (int thread = 1; thread < threads; ++thread) workers_.emplace_back([this, thread] { work(thread); });
  } catch (const std::system_error& error) {
    stop();
    fail("cannot start {} threads: {}", threads, error.what());
  }
}

ThreadPool::~ThreadPool() { stop(); }

void ThreadPool::stop() {
  unclaimed_ = -1;
  unclaimed_.notify_all();
  for (std::thread& worker : workers_) worker.join();
}

void ThreadPool::run(int count, Task task) {
  if (count <= 1 || workers_.empty()) {
    for (int index = 0; index < count; ++index) task(index, 0);
    return;
  }
  task_ = &task;
  count_ = count;
  unfinished_.store(count, std::memory_order_relaxed);
  unclaimed_ = count;
  unclaimed_.notify_all();
  drain(0);
  await(unfinished_, [](int left) { return left == 0; });
  if (error_) std::rethrow_exception(std::exchange(error_, nullptr));
}

void ThreadPool::work(int thread) {
  while (unclaimed_ >= 0) {
    await(unclaimed_, [](int left) { return left != 0; });
    drain(thread);
  }
}

void ThreadPool::drain(int thread) {
  int finished = 0;
  for (int left = unclaimed_; left > 0;) {
    if (!unclaimed_.compare_exchange_weak(left, left - 1)) continue;
    try {
      (*task_)(count_ - left, thread);
    } catch (...) {
      const std::lock_guard lock(error_mutex_);
      if (!error_) error_ = std::current_exception();
    }
    ++finished;
    left = unclaimed_;
  }
  if (finished > 0 && unfinished_.fetch_sub(finished) == finished) unfinished_.notify_one();
}

}  // namespace turing
