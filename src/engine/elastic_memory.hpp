#pragma once

#include <array>
#include <vector>

#include "compute/experts.hpp"
#include "engine/scheduling/scheduler.hpp"
#include "memory/budget.hpp"
#include "models/model.hpp"

namespace turing {

// Shares one budget between pages and expert slots. Pages have what they need, and slots have the rest.
class ElasticMemory {
 public:
  // Borrows all three. The model has reserved.
  ElasticMemory(const SharedBudget& budget, Model& model, Experts& experts, Scheduler& scheduler);

  // Before a step: takes slots for the pages that it has been given.
  void cover();
  // After one: returns those of free pages.
  void give_back();

  int64_t page_bytes() const;

 private:
  // Memory changes hands in blocks of pages, so that it seldom does.
  struct Pool {
    PageKind kind;
    const PagePool& pages;
    int64_t page_bytes;
    std::vector<bool> is_held;  // by block
    int held_pages = 0;
  };

  void find_used_blocks(const Pool& pool);
  void change_hands(Pool& pool, bool holds);

  SharedBudget budget_;
  Model& model_;
  Experts& experts_;
  Scheduler& scheduler_;
  std::array<Pool, 2> pools_;
  std::vector<bool> is_used_;
};

}  // namespace turing
