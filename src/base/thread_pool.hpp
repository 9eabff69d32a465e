#pragma once

#include <atomic>
#include <cstdint>
#include <exception>
#include <mutex>
#include <thread>
#include <vector>

#include "base/function_ref.hpp"

namespace turing {

// Threads that spin briefly between jobs and then sleep. One caller at a time, who works as thread 0.
class ThreadPool {
 public:
  using Task = FunctionRef<void(int task, int thread)>;

  explicit ThreadPool(int threads);
  ~ThreadPool();

  int size() const { return static_cast<int>(workers_.size()) + 1; }

  // Runs each of `count` tasks once, in any order, and rethrows the first exception. It waits for
  // tasks, never for threads, so a thread that the system has put aside holds nobody up.
  void run(int count, Task task);

 private:
  void work(int thread);
  void drain(int thread);
  void stop();

  alignas(64) std::atomic<int> unclaimed_{0};  // -1 tells the workers to leave
  const Task* task_ = nullptr;                 // these two are read only after claiming a task
  int count_ = 0;
  alignas(64) std::atomic<int> unfinished_{0};
  std::mutex error_mutex_;
  std::exception_ptr error_;
  std::vector<std::thread> workers_;
};

}  // namespace turing
