#include "engine/scheduling/scheduler.hpp"

#include <algorithm>
#include <utility>

#include "base/error.hpp"
#include "engine/given.hpp"

namespace turing {
namespace {

constexpr int kAdmitPercent = 90;
constexpr int kShedPercent = 95;
// What an overdue sequence gives before the higher lanes may take its place. Counting outputs makes every
// such turn progress, even if all its pages were lost in between.
constexpr int kShelteredOutputs = 32;
// One that needs over half the pages would lock the higher lanes out, so it waits for a lull, up to this
// long.
constexpr int kShelterPercent = 50;
constexpr int kStrandedSteps = 8192;
// Fewer shared tokens than this are sooner computed than waited for.
constexpr int kWorthWaitingFor = 8;
// A stretch this long with no boundary is taken for a document, and its end for one of several questions.
constexpr int kDocumentTokens = 1024;
constexpr int kQuestionTokens = 256;

int index_of(Lane lane) { return static_cast<int>(lane); }

// Where slots are short, a quarter of them are left to snapshots: a chat that finds none is read from its
// start.
StepLimits within_slots(StepLimits limits, int slots, bool keeps_snapshots) {
  if (slots > 0)
    limits.sequences = std::min(limits.sequences, slots - (keeps_snapshots ? (slots + 1) / 4 : 0));
  return limits;
}

void add_boundaries(Sequence& sequence, const Request& request) {
  std::set<int>& forks = sequence.lease.forks;
  const auto prompt = static_cast<int>(request.prompt.size());
  for (const int boundary : request.boundaries) {
    if (boundary > 0 && boundary < prompt) forks.insert(boundary);
  }
  if (!sequence.tiles.empty()) forks.insert(sequence.tiles.back().end());
  const int question = prompt - kQuestionTokens;
  if (question >= kDocumentTokens &&
      forks.upper_bound(question - kDocumentTokens) == forks.upper_bound(question))
    forks.insert(question);
}

// Whether `leader` is about to compute tokens that `wanted` opens with, beyond the known ones.
bool will_record(const Sequence& leader, std::span<const Token> wanted, int known) {
  const size_t worth = std::min<size_t>(known + kWorthWaitingFor, wanted.size());
  return static_cast<size_t>(known) < worth && leader.shared_tokens().size() >= worth &&
         std::ranges::equal(wanted.first(worth), std::span(leader.tokens).first(worth));
}

// Has `leader` make a snapshot where it parts from `wanted`, if it has yet to get there and none is near.
bool ask_for_snapshot(Sequence& leader, std::span<const Token> wanted, int resumable) {
  const auto common =
      static_cast<int>(std::ranges::mismatch(wanted, leader.shared_tokens()).in1 - wanted.begin());
  if (common <= leader.computed || common < std::max(resumable, leader.saved) + kWorthASnapshot) return false;
  leader.lease.forks.insert(common);
  return true;
}

}  // namespace

Scheduler::Scheduler(const StepLimits& limits, PageCounts pages, const RowRules& rules,
                     const SchedulerOptions& options)
    : limits_(within_slots(limits, pages.states, !rules.whole)),
      expected_reply_tokens_(options.expected_reply_tokens),
      rules_(rules),
      window_reach_(pages.windowed > 0 ? std::min(window_reach(rules.window, limits.rows, rules.exact_ends),
                                                  pages_for(limits.context))
                                       : 0),
      cache_(pages, options.cached_pages, rules.window, options.cached_states, rules.exact_ends),
      chunker_(limits, rules),
      drafts_(cache_, rules) {
  invariant(pages.full >= pages_for(limits.context) && pages.windowed >= window_reach_,
            "the cache holds one full context");
  invariant(limits.sequences <= std::min(limits.rows, limits.outputs), "a step has a row for each sequence");
  invariant(!rules_.whole || limits.rows >= limits.context, "a step holds a sequence that is read whole");
}

void Scheduler::add(RequestId id, const Request& request, std::span<const TileSpan> tiles) {
  const auto prompt = static_cast<int>(request.prompt.size());
  // A reply's last token is never computed.
  const int growth = rules_.whole ? 0
                                  : std::clamp(request.max_tokens.value_or(limits_.context + 1) - 1, 0,
                                               limits_.context - prompt);
  Sequence& sequence = (request.adapter != nullptr ? aside_ : waiting_)[index_of(request.lane)][id];
  sequence = {.id = id,
              .lane = request.lane,
              .use_cache = request.use_cache && !rules_.whole,
              .tokens = request.prompt,
              .second_text = request.second_text,
              .longest = prompt + growth,
              .next_output = (request.score_prompt && !rules_.whole ? request.first_scored : prompt) - 1,
              .lease = {.scope = request.cache_scope, .forks = {prompt - 1}}};
  if (rules_.prunes) sequence.first_private = sequence.first_pruned = request.first_decoded.value_or(prompt);
  if (request.given != nullptr) {
    const Given::Terms& terms = request.given->terms;
    sequence.given = terms.tokens;
    sequence.given_percent = terms.work_percent;
    if (!terms.keeps_rest) sequence.first_private = std::min(sequence.first_private, terms.tokens);
  }
  for (const TileSpan& tile : tiles) sequence.add_tile(tile);
  if (cache_.has_states() || rules_.exact_ends) add_boundaries(sequence, request);
}

void Scheduler::give_adapter(RequestId id, int32_t slot) {
  Sequence& sequence = find(id);
  sequence.adapter = slot;
  const int lane = index_of(sequence.lane);
  waiting_[lane].insert(aside_[lane].extract(id));
}

void Scheduler::take_adapter(RequestId id) {
  Sequence& sequence = find(id);
  if (is_running(id)) {
    record(sequence);
    preempt(sequence);
  }
  const int lane = index_of(sequence.lane);
  aside_[lane].insert(waiting_[lane].extract(id));
}

void Scheduler::extend(RequestId id, Token token) { find(id).tokens.push_back(token); }

void Scheduler::remove(RequestId id) {
  Sequence& sequence = find(id);
  record(sequence);
  cache_.announce_end(sequence.lease, sequence.tokens);
  release(sequence);
  const int lane = index_of(sequence.lane);
  for (auto* lanes : {&running_, &waiting_, &aside_}) (*lanes)[lane].erase(id);
}

std::optional<RequestId> Scheduler::first_to_shed() const {
  const Sequences& lowest = running_[running_[2].empty() ? 1 : 2];
  if (lowest.empty() || std::ssize(lowest) == running_count()) return std::nullopt;
  return lowest.rbegin()->first;
}

bool Scheduler::crowded() const { return beyond(kShedPercent, pages_after(0)); }

std::optional<RequestId> Scheduler::stranded() const {
  for (const Sequences& lane : waiting_) {
    if (lane.empty()) continue;
    const Sequence& oldest = lane.begin()->second;
    if (oldest.steps_waited >= kStrandedSteps && oldest.sheltered == 0) return oldest.id;
  }
  return std::nullopt;
}

StepPlan Scheduler::plan(Allowance allowance, IsEncoded is_encoded) {
  StepPlan plan;
  claim_pages(plan);
  shelter_overdue();
  admit(plan);
  set_stops();
  chunker_.fill(plan, running_, allowance, is_encoded);
  for (const StepPlan::Prediction& prediction : plan.predictions) {
    Sequence& sequence = find(prediction.request);
    sequence.steps_waited = 0;
    sequence.sheltered = std::max(sequence.sheltered - 1, 0);
  }
  return plan;
}

std::vector<Sequence*> Scheduler::streams_of(const StepPlan& plan) {
  if (rules_.whole || plan.predictions.size() != plan.tokens.size() ||
      plan.tokens.size() != plan.sequences.size() || !plan.copies.empty() || !plan.tiles.empty() ||
      !plan.given.empty() || plan.encoding.rows > 0)
    return {};
  for (const Sequences& lane : running_) {
    if (std::ranges::any_of(lane, [](const auto& entry) { return entry.second.remaining() > 1; })) return {};
  }
  std::vector<Sequence*> streams;
  for (const RequestId id : plan.requests) {
    Sequence& sequence = find(id);
    if (sequence.remaining() > 0) return {};
    if (!streams.empty() && sequence.lane < streams[0]->lane) streams.clear();
    if (streams.empty() || sequence.lane == streams[0]->lane) streams.push_back(&sequence);
  }
  return streams;
}

EngineLoad Scheduler::load() const {
  EngineLoad load{.pages = pool().size(),
                  .held_pages = cache_.held_pages(),
                  .cached_pages = cache_.idle_pages(),
                  .pinned_pages = cache_.pinned_pages(),
                  .preemptions = preemptions_,
                  .damaged_pages = cache_.damaged_pages()};
  for (size_t lane = 0; lane < running_.size(); ++lane) {
    load.running[lane] = static_cast<int>(running_[lane].size());
    load.waiting[lane] = static_cast<int>(waiting_[lane].size() + aside_[lane].size());
  }
  return load;
}

const Sequence& Scheduler::find(RequestId id) const {
  for (const auto* lanes : {&running_, &waiting_, &aside_}) {
    for (const Sequences& lane : *lanes) {
      if (const auto found = lane.find(id); found != lane.end()) return found->second;
    }
  }
  abort_on_broken("the scheduler knows every live request");
}

Sequence& Scheduler::find(RequestId id) { return const_cast<Sequence&>(std::as_const(*this).find(id)); }

bool Scheduler::is_running(RequestId id) const {
  return std::ranges::any_of(running_, [&](const Sequences& lane) { return lane.contains(id); });
}

int Scheduler::running_count() const {
  return static_cast<int>(running_[0].size() + running_[1].size() + running_[2].size());
}

// The pages that it lacks, to hold as many more tokens as it can of these. Windowed pages come and go with
// each step, so there it counts for the most that it can hold, as if it had none and shared none.
PageCounts Scheduler::lacking(const Sequence& sequence, int more_tokens) const {
  const int pages = pages_for(std::min<int64_t>(std::ssize(sequence.tokens) + more_tokens, sequence.longest));
  // Beside exact ends, a step's rows take far more than the window does.
  const int reach =
      rules_.exact_ends ? window_reach(rules_.window, std::max(sequence.remaining(), 1), true) : pages;
  return {pages - static_cast<int>(sequence.lease.table.size()), std::min({pages, reach, window_reach_})};
}

// The pages held once each running sequence has grown by up to `more_tokens`.
PageCounts Scheduler::pages_after(int more_tokens) const {
  PageCounts pages = cache_.held_pages();
  for (const Sequences& lane : running_) {
    for (const auto& [id, sequence] : lane) pages += lacking(sequence, more_tokens);
  }
  return pages;
}

// A pool with the most that every sequence can hold cannot run out, and needs no margin.
bool Scheduler::beyond(int percent, PageCounts pages) const {
  const auto is_beyond = [&](int64_t count, int64_t size, int64_t most_of_one) {
    return size < limits_.sequences * most_of_one && count * 100 > size * percent;
  };
  return is_beyond(pages.full, pool().size(), pages_for(limits_.context)) ||
         is_beyond(pages.windowed, windows().pool().size(), window_reach_);
}

void Scheduler::record(Sequence& sequence) {
  if (sequence.use_cache)
    cache_.record(sequence.lease,
                  std::span(sequence.tokens).first(std::min(sequence.computed, sequence.first_private)));
}

void Scheduler::save_state(Sequence& sequence, StepPlan& plan) {
  sequence.saved = sequence.computed;
  if (sequence.computed > sequence.first_private) return;
  const int32_t slot = cache_.save_state(sequence.lease, sequence.computed_tokens());
  if (slot >= 0) plan.copies.push_back({PageKind::kState, sequence.lease.state, slot});
}

// A slot that is not held now is still there at the start of the next plan, when the snapshots are made.
void Scheduler::set_stops() {
  for (Sequences& lane : running_) {
    for (auto& [id, sequence] : lane) {
      const std::set<int>& forks = sequence.lease.forks;
      const auto next = forks.lower_bound(std::max(sequence.computed + 1, sequence.saved + kWorthASnapshot));
      sequence.stop =
          sequence.use_cache && states().has_room() && next != forks.end() ? *next : Sequence::kNoStop;
    }
  }
}

void Scheduler::release(Sequence& sequence) {
  if (sequence.use_cache && sequence.computed <= sequence.first_private)
    cache_.leave_state(sequence.lease, sequence.computed_tokens());
  cache_.release(sequence.lease);
  cache_.release_spare(sequence.spare);
}

void Scheduler::preempt(Sequence& sequence) {
  release(sequence);
  sequence.computed = 0;
  const int lane = index_of(sequence.lane);
  waiting_[lane].insert(running_[lane].extract(sequence.id));
  ++preemptions_;
}

// Covers every token that the running sequences have, so a prompt that has started never waits for pages.
void Scheduler::claim_pages(StepPlan& plan) {
  for (Sequences& lane : running_) {
    for (auto& [id, sequence] : lane) {
      record(sequence);
      if (sequence.use_cache && sequence.computed >= sequence.stop) save_state(sequence, plan);
      cache_.slide(sequence.lease, sequence.computed);
    }
  }
  for (auto lane = running_.rbegin(); lane != running_.rend(); ++lane) {
    while (!lane->empty() && beyond(100, pages_after(0))) preempt(lane->rbegin()->second);
  }
  for (Sequences& lane : running_) {
    for (auto& [id, sequence] : lane) grow(sequence);
  }
}

// Windowed pages are taken only for the rows that one step could give it.
void Scheduler::grow(Sequence& sequence) {
  cache_.grow(sequence.lease, pages_for(std::ssize(sequence.tokens)));
  cache_.grow_window(sequence.lease,
                     pages_for(sequence.computed + std::min(sequence.remaining(), limits_.rows)));
}

void Scheduler::shelter_overdue() {
  for (const int lane : {1, 2}) {
    if (waiting_[lane].empty()) continue;
    Sequence& oldest = waiting_[lane].begin()->second;
    if (!running_[lane].empty() && running_[lane].begin()->first < oldest.id) continue;
    if (++oldest.steps_waited < kOverdueSteps[lane]) continue;
    const bool is_large = beyond(kShelterPercent, lacking(oldest, kShelteredOutputs));
    oldest.sheltered = is_large ? 0 : kShelteredOutputs;
  }
}

// Nothing overtakes a sequence that does not fit, so a large one is not starved by small ones.
void Scheduler::admit(StepPlan& plan) {
  for (Sequences& lane : waiting_) {
    if (lane.empty() || lane.begin()->second.sheltered == 0) continue;
    if (try_to_start(lane.begin()->second, 0, plan) == Verdict::kBlocked) return;
  }
  int followers = 0;
  for (Sequences& lane : waiting_) {
    for (auto next = lane.begin(); next != lane.end();) {
      const Verdict verdict = try_to_start((next++)->second, followers, plan);
      if (verdict == Verdict::kBlocked) return;
      if (verdict == Verdict::kFollows) ++followers;
    }
  }
}

// A follower waits for another sequence to compute their common prefix, and has a place kept for it.
Scheduler::Verdict Scheduler::try_to_start(Sequence& sequence, int followers, StepPlan& plan) {
  while (true) {
    if (running_count() + followers < limits_.sequences) {
      const PrefixCache::Match match = cache_.find(sequence.lease.scope, sequence.reusable());
      if (sequence.sheltered == 0 && finds_leader(sequence, match)) return Verdict::kFollows;
      if (fits(sequence, match)) {
        if (cache_.drop_damaged(match)) continue;
        start(sequence, match, plan);
        return Verdict::kStarted;
      }
    }
    Sequence* victim = victim_for(sequence);
    if (victim == nullptr) return Verdict::kBlocked;
    preempt(*victim);
  }
}

// A lower lane never leads: the follower would inherit its pace.
bool Scheduler::finds_leader(const Sequence& sequence, const PrefixCache::Match& match) {
  const std::span<const Token> wanted = sequence.reusable();
  for (int lane = 0; lane <= index_of(sequence.lane); ++lane) {
    for (auto& [id, other] : running_[lane]) {
      if (!other.use_cache || other.lease.scope != sequence.lease.scope) continue;
      if (cache_.has_states() ? ask_for_snapshot(other, wanted, match.tokens)
                              : will_record(other, wanted, match.known))
        return true;
    }
  }
  return false;
}

bool Scheduler::fits(const Sequence& sequence, const PrefixCache::Match& match) const {
  PageCounts need = pages_after(expected_reply_tokens_);
  need += lacking(sequence, expected_reply_tokens_);
  need.full -= match.held;
  return running_count() == 0 || !beyond(kAdmitPercent, need);
}

// One that is overdue may displace any but the interactive, whose new arrivals wait behind it.
Sequence* Scheduler::victim_for(const Sequence& sequence) {
  const int safe_lane = sequence.sheltered > 0 ? 0 : index_of(sequence.lane);
  for (int lane = 2; lane > safe_lane; --lane) {
    for (auto other = running_[lane].rbegin(); other != running_[lane].rend(); ++other) {
      if (other->second.sheltered == 0) return &other->second;
    }
  }
  return nullptr;
}

void Scheduler::start(Sequence& sequence, const PrefixCache::Match& match, StepPlan& plan) {
  cache_.share(sequence.lease, match);
  sequence.computed = sequence.saved = match.tokens;
  grow(sequence);
  const auto copy = [&](PageKind kind, int32_t source, const PageTable& table) {
    if (source >= 0 && source != table[match.shared.size()])
      plan.copies.push_back({kind, source, table[match.shared.size()]});
  };
  copy(PageKind::kFull, match.source, sequence.lease.table);
  copy(PageKind::kWindowed, match.window_source, sequence.lease.window_table);
  if (!std::exchange(sequence.started, true)) {
    sequence.cached = match.tokens;
    sequence.lease.forks.insert(match.known);
  }
  cache_.take_state(sequence.lease, match, sequence.computed_tokens());
  if (match.state_source >= 0 && match.state_source != sequence.lease.state)
    plan.copies.push_back({PageKind::kState, match.state_source, sequence.lease.state});
  const int lane = index_of(sequence.lane);
  running_[lane].insert(waiting_[lane].extract(sequence.id));
}

}  // namespace turing
