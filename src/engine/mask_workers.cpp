#include "engine/mask_workers.hpp"

#include <utility>

namespace turing {
namespace {

// A reply has one job at a time, so one whose grammar is slow leaves a thread to the others.
constexpr size_t kThreads = 2;

}  // namespace

std::future<MaskWorkers::Place> MaskWorkers::run(std::packaged_task<Place()> job) {
  while (threads_.size() < kThreads)
    threads_.emplace_back([this](const std::stop_token& stop) { work(stop); });
  std::future<Place> place = job.get_future();
  {
    const std::lock_guard lock(mutex_);
    jobs_.push_back(std::move(job));
  }
  wake_.notify_one();
  return place;
}

void MaskWorkers::work(const std::stop_token& stop) {
  while (true) {
    std::unique_lock lock(mutex_);
    wake_.wait(lock, stop, [&] { return !jobs_.empty(); });
    if (stop.stop_requested()) return;
    std::packaged_task<Place()> job = std::move(jobs_.front());
    jobs_.pop_front();
    lock.unlock();
    job();
  }
}

}  // namespace turing
