#include "compute/cpu/ceilings.hpp"

#include <algorithm>
#include <array>
#include <atomic>
#include <chrono>
#include <cstring>

#include "base/platform.hpp"

namespace turing::cpu {
namespace {

// `work(task)` returns how much it did.
double median_rate(ThreadPool& pool, FunctionRef<double(int task)> work) {
  std::array<double, 7> rates{};
  for (double& rate : rates) {
    std::atomic<double> done = 0;
    const auto start = std::chrono::steady_clock::now();
    pool.run(pool.size(), [&](int task, int) { done += work(task); });
    rate = done / std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  }
  std::ranges::sort(rates);
  return rates[rates.size() / 2];
}

double read_rate(Workers& workers) {
  // Far more than any cache holds, unless memory is short.
  const size_t bytes = std::min<int64_t>(int64_t{1} << 30, available_memory() / 2);
  const size_t share = bytes / workers.pool.size() / 64 * 64;
  const VirtualMemory memory(bytes, VirtualMemory::Pages::kHuge);
  const auto share_of = [&](int task) { return memory.as<std::byte>() + task * share; };
  workers.pool.run(workers.pool.size(), [&](int task, int) { std::memset(share_of(task), 1, share); });

  double best = 0;
  for (const int streams : {1, 2, 4, 8}) {
    best = std::max(best, median_rate(workers.pool, [&](int task) {
                      workers.kernels.read_memory(share_of(task), share, streams);
                      return static_cast<double>(share);
                    }));
  }
  return best;
}

}  // namespace

Ceilings measure_ceilings(Workers& workers) {
  constexpr int kRounds = 10'000'000;
  return {
      .read_bytes_per_second = read_rate(workers),
      .int8_operations_per_second =
          median_rate(workers.pool, [&](int) { return workers.kernels.spin_int8(kRounds); }),
      .float_operations_per_second =
          median_rate(workers.pool, [&](int) { return workers.kernels.spin_float(kRounds); }),
  };
}

}  // namespace turing::cpu
