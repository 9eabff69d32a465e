#include "engine/scheduler.hpp"

#include <algorithm>
#include <utility>

#include "base/error.hpp"

namespace turing {

Scheduler::Scheduler(const StepLimits& limits, int pages)
    : limits_(limits), pool_(pages), cache_(pool_, limits.sequences) {
  invariant(pages >= pages_for(limits.context), "the cache holds one full context");
  invariant(limits.sequences <= std::min(limits.rows, limits.outputs), "a step has a row for each sequence");
}

void Scheduler::add(RequestId id, std::vector<Token> prompt, int first_output, bool use_cache) {
  waiting_.push_back(&(sequences_[id] = {id, std::move(prompt), first_output, use_cache}));
}

void Scheduler::extend(RequestId id, Token token) { sequences_.at(id).tokens.push_back(token); }

void Scheduler::remove(RequestId id) {
  Sequence& sequence = sequences_.at(id);
  if (std::erase(running_, &sequence) == 0) std::erase(waiting_, &sequence);
  sequence.tokens.resize(sequence.use_cache ? sequence.computed : 0);
  cache_.keep(std::move(sequence.tokens), std::move(sequence.table));
  sequences_.erase(id);
}

StepPlan Scheduler::plan() {
  for (size_t index = 0; index < running_.size(); ++index) {
    while (index < running_.size() && !claim_pages(*running_[index])) preempt_youngest();
  }
  StepPlan plan;
  const auto running = static_cast<int>(running_.size());
  Spare spare{limits_.rows - running, limits_.outputs - running};
  for (Sequence* sequence : running_) advance(*sequence, spare, plan);
  while (spare.rows > 0 && spare.outputs > 0 && admit_oldest()) {
    spare = {spare.rows - 1, spare.outputs - 1};
    advance(*running_.back(), spare, plan);
  }
  return plan;
}

// Covers every token that the sequence has, so a prompt that has started never waits for pages.
bool Scheduler::claim_pages(Sequence& sequence) {
  const int missing = pages_for(std::ssize(sequence.tokens)) - static_cast<int>(sequence.table.size());
  cache_.make_room(missing);
  if (pool_.free() < missing) return false;
  pool_.grow(sequence.table, missing);
  return true;
}

void Scheduler::preempt_youngest() {
  Sequence* youngest = running_.back();
  running_.pop_back();
  pool_.shrink(youngest->table, 0);
  youngest->computed = 0;
  waiting_.push_front(youngest);
}

bool Scheduler::admit_oldest() {
  if (waiting_.empty() || std::ssize(running_) == limits_.sequences) return false;
  Sequence& sequence = *waiting_.front();
  if (held_pages() + pages_for(std::ssize(sequence.tokens)) > pool_.size()) return false;
  if (sequence.use_cache) {
    sequence.computed = cache_.take(std::span(sequence.tokens).first(sequence.next_output), sequence.table);
    sequence.cached = sequence.computed;
  }
  invariant(claim_pages(sequence), "pages that no sequence holds can be claimed");
  waiting_.pop_front();
  running_.push_back(&sequence);
  return true;
}

void Scheduler::advance(Sequence& sequence, Spare& spare, StepPlan& plan) {
  const int begin = sequence.computed;
  const int end = std::min({static_cast<int>(sequence.tokens.size()), begin + 1 + spare.rows,
                            sequence.next_output + 1 + spare.outputs});
  invariant(begin < end, "a running sequence has a token to compute");
  spare.rows -= end - begin - 1;
  spare.outputs -= std::max(end - sequence.next_output - 1, 0);

  plan.sequences.push_back(
      {static_cast<int32_t>(plan.tokens.size()), end - begin, static_cast<int32_t>(plan.pages.size())});
  plan.pages.insert(plan.pages.end(), sequence.table.begin(), sequence.table.begin() + pages_for(end));
  for (int position = begin; position < end; ++position) {
    if (position >= sequence.next_output) {
      plan.outputs.push_back(static_cast<int32_t>(plan.tokens.size()));
      plan.predictions.push_back({sequence.id, position + 1});
    }
    plan.tokens.push_back(sequence.tokens[position]);
    plan.positions.push_back(position);
    plan.slots.push_back(sequence.table[position / kPageTokens] * kPageTokens + position % kPageTokens);
  }
  sequence.computed = end;
  sequence.next_output = std::max(sequence.next_output, end);
}

}  // namespace turing
