#pragma once

#include <algorithm>

#include "base/arithmetic.hpp"
#include "base/thread_pool.hpp"
#include "compute/cpu/kernels.hpp"

namespace turing::cpu {

// The threads of a back end and the kernels that they run.
struct Workers {
  Workers(int threads, const Kernels& kernels, int streams)
      : pool(threads), kernels(kernels), streams(streams) {}

  // Calls `body(row, thread)` for rows of `width` floats, in runs that are worth a thread's while.
  template <class Body>
  void for_each_row(int rows, int width, const Body& body) {
    const int run = divide_up(16384, width);
    pool.run(divide_up(rows, run), [&](int task, int thread) {
      for (int row = task * run; row < std::min(rows, (task + 1) * run); ++row) body(row, thread);
    });
  }

  ThreadPool pool;
  const Kernels& kernels;
  const int streams;
};

}  // namespace turing::cpu
