#include "base/thread_pool.hpp"

#include <algorithm>
#include <latch>

#include "support/errors.hpp"

namespace turing {
namespace {

TEST(ThreadPool, RunsEveryTaskOnce) {
  for (const int threads : {1, 2, 7}) {
    ThreadPool pool(threads);
    for (int round = 0; round < 5000; ++round) {
      std::vector<int> runs(round % 23);
      pool.run(static_cast<int>(runs.size()), [&](int task, int) { ++runs[task]; });
      ASSERT_EQ(std::ranges::count(runs, 1), runs.size());
    }
  }
}

TEST(ThreadPool, WakesEverySleeper) {
  ThreadPool pool(4);
  std::this_thread::sleep_for(std::chrono::milliseconds(20));
  std::latch all_started(4);
  std::vector<int> threads(4);
  pool.run(4, [&](int task, int thread) {
    threads[task] = thread;
    all_started.arrive_and_wait();
  });
  EXPECT_THAT(threads, testing::UnorderedElementsAre(0, 1, 2, 3));
}

TEST(ThreadPool, RethrowsAndStaysUsable) {
  ThreadPool pool(3);
  EXPECT_FAILS(pool.run(9, [](int task, int) { task == 5 ? fail("task five") : void(); }), "task five");
  std::atomic<int> sum = 0;
  pool.run(9, [&](int task, int) { sum += task; });
  EXPECT_EQ(sum, 36);
}

TEST(ThreadPool, RefusesAbsurdSizes) {
  EXPECT_FAILS(ThreadPool(0), "from 1 to 1024");
  EXPECT_FAILS(ThreadPool(100000), "from 1 to 1024");
}

}  // namespace
}  // namespace turing
