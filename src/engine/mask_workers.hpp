#pragma once

#include <chrono>
#include <condition_variable>
#include <future>
#include <list>
#include <memory>
#include <mutex>
#include <set>
#include <thread>
#include <vector>

#include "text/grammar/binding.hpp"

namespace turing {

using Deadline = std::chrono::steady_clock::time_point;
// The tokens that a bound reply may take at some point. Not valid for a free one.
using Mask = std::shared_future<grammar::Binding::Place>;

// Null if the mask is late, or if the grammar has failed.
const grammar::Binding::Place* await_place(const Mask& mask, Deadline deadline);

// Find which tokens bound replies may take next, while the model computes their logits. A binding has one
// thread at a time, so a slow grammar holds up only the replies that share it.
class MaskWorkers {
 public:
  using Place = grammar::Binding::Place;

  // For one thread at a time. Dropping a future does not wait for it.
  std::future<Place> start(const std::shared_ptr<grammar::Binding>& binding);
  std::future<Place> after(const std::shared_ptr<grammar::Binding>& binding, grammar::Language state,
                           Token token);

 private:
  struct Job {
    const grammar::Binding* binding;  // which the task owns
    std::packaged_task<Place()> task;
  };

  std::future<Place> add(Job job);
  void work(const std::stop_token& stop);

  std::mutex mutex_;
  std::condition_variable_any wake_;
  std::list<Job> jobs_;
  std::set<const grammar::Binding*> in_use_;
  std::vector<std::jthread> threads_;  // started for the first job
};

}  // namespace turing
