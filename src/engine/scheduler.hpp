#pragma once

#include <deque>
#include <map>
#include <vector>

#include "engine/load.hpp"
#include "engine/step_plan.hpp"
#include "memory/page_pool.hpp"
#include "memory/prefix_cache.hpp"

namespace turing {

// Decides what each step computes. Sequences start in the order in which they came, and each running one
// advances in every step. When pages run out the youngest gives its own back and computes them again
// later, so the oldest always finishes.
class Scheduler {
 public:
  // `pages` must hold one full context.
  Scheduler(const StepLimits& limits, int pages);
  Scheduler(const Scheduler&) = delete;
  Scheduler& operator=(const Scheduler&) = delete;

  // Logits are wanted from the row at `first_output` on, once each.
  void add(RequestId id, std::vector<Token> prompt, int first_output, bool use_cache);
  // Before the next step, a sequence whose last row was planned is either extended or removed.
  void extend(RequestId id, Token token);
  void remove(RequestId id);

  // The next step, which counts as computed from here on. Empty only when there are no sequences.
  StepPlan plan();

  int cached_tokens(RequestId id) const { return sequences_.at(id).cached; }
  bool has_started(RequestId id) const { return sequences_.at(id).computed > 0; }
  EngineLoad load() const {
    return {{static_cast<int>(running_.size())},
            {static_cast<int>(waiting_.size())},
            pool_.size(),
            held_pages(),
            cache_.pages()};
  }
  const PagePool& pool() const { return pool_; }
  // Pages that running sequences hold; the rest of those in use give way when they are needed.
  int held_pages() const { return pool_.used() - cache_.pages(); }

 private:
  struct Sequence {
    RequestId id;
    std::vector<Token> tokens;
    int next_output;
    bool use_cache;
    int computed = 0;  // leading tokens whose keys and values are in `table`
    int cached = 0;
    PageTable table;
  };

  // What a step has left beyond the one row and one output that each of its sequences is sure of.
  struct Spare {
    int rows;
    int outputs;
  };

  bool claim_pages(Sequence& sequence);
  void preempt_youngest();
  bool admit_oldest();
  static void advance(Sequence& sequence, Spare& spare, StepPlan& plan);

  StepLimits limits_;
  PagePool pool_;
  PrefixCache cache_;
  std::map<RequestId, Sequence> sequences_;
  std::vector<Sequence*> running_;  // oldest first, and all older than those waiting
  std::deque<Sequence*> waiting_;
};

}  // namespace turing
