#pragma once

#include <condition_variable>
#include <deque>
#include <future>
#include <mutex>
#include <thread>
#include <vector>

#include "text/grammar/binding.hpp"

namespace turing {

// Find which tokens bound replies may take next, while the model computes their logits.
class MaskWorkers {
 public:
  using Place = grammar::Binding::Place;

  // For one thread at a time. Dropping the future does not wait for it.
  std::future<Place> run(std::packaged_task<Place()> job);

 private:
  void work(const std::stop_token& stop);

  std::mutex mutex_;
  std::condition_variable_any wake_;
  std::deque<std::packaged_task<Place()>> jobs_;
  std::vector<std::jthread> threads_;  // started for the first job
};

}  // namespace turing
