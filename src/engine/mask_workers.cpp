#include "engine/mask_workers.hpp"

#include <algorithm>
#include <utility>

#include "base/error.hpp"

namespace turing {
namespace {

constexpr size_t kThreads = 4;

using Place = MaskWorkers::Place;
using MaskTask = std::packaged_task<Place()>;

}  // namespace

const Place* await_place(const Mask& mask, Deadline deadline) {
  try {
    return mask.wait_until(deadline) == std::future_status::ready ? &mask.get() : nullptr;
  } catch (const Error&) {
    return nullptr;
  }
}

std::future<Place> MaskWorkers::start(const std::shared_ptr<grammar::Binding>& binding) {
  return add({binding.get(), MaskTask([binding] { return binding->start(); })});
}

std::future<Place> MaskWorkers::after(const std::shared_ptr<grammar::Binding>& binding,
                                      grammar::Language state, Token token) {
  return add({binding.get(), MaskTask([=] { return binding->after(state, token); })});
}

std::future<Place> MaskWorkers::add(Job job) {
  while (threads_.size() < kThreads)
    threads_.emplace_back([this](const std::stop_token& stop) { work(stop); });
  std::future<Place> place = job.task.get_future();
  {
    const std::lock_guard lock(mutex_);
    jobs_.push_back(std::move(job));
  }
  wake_.notify_one();
  return place;
}

void MaskWorkers::work(const std::stop_token& stop) {
  const auto first_free = [&] {
    return std::ranges::find_if(jobs_, [&](const Job& job) { return !in_use_.contains(job.binding); });
  };
  std::unique_lock lock(mutex_);
  while (wake_.wait(lock, stop, [&] { return first_free() != jobs_.end(); }) && !stop.stop_requested()) {
    const auto next = first_free();
    const grammar::Binding* binding = next->binding;
    MaskTask task = std::move(next->task);
    jobs_.erase(next);
    in_use_.insert(binding);
    lock.unlock();
    std::exchange(task, {})();
    lock.lock();
    in_use_.erase(binding);
    // This thread may now take another binding's job, and leave one of this binding's.
    if (jobs_.size() > 1) wake_.notify_one();
  }
}

}  // namespace turing
