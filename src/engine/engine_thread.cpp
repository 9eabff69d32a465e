#include "engine/engine_thread.hpp"

#include <algorithm>
#include <atomic>
#include <cmath>
#include <future>
#include <numeric>
#include <utility>

#include "engine/device_turn.hpp"

namespace turing {
namespace {

constexpr double kLongestRetrySeconds = 60;
// What the device's time costs an engine beside other models, by its highest lane.
constexpr std::array kTimePrices{1, 4, 16};

int total_down_to(Lane lane, const std::array<int, 3>& by_lane) {
  return std::reduce(by_lane.begin(), by_lane.begin() + static_cast<int>(lane) + 1);
}

void count_later_tokens(std::vector<Event>& events) {
  std::unordered_map<RequestId, int> later;
  for (auto event = events.rbegin(); event != events.rend(); ++event) {
    if (auto* sampled = std::get_if<Sampled>(&event->what)) sampled->later_in_step = later[event->request]++;
  }
}

}  // namespace

struct EngineThread::Errand {
  FunctionRef<void(Engine&)> use;
  std::promise<void> done;
};

struct EngineThread::Submission {
  Submission(std::vector<Request> all, Sink sink, int copies)
      : lane(all.front().lane),
        copies(copies),
        size(static_cast<int>(all.size()) * copies),
        unseen(size),
        requests(std::move(all)),
        sink(std::make_shared<Sink>(std::move(sink))) {}

  void send(Event event) {
    const std::lock_guard lock(sink_mutex);
    if (const auto held = sink) (*held)(std::move(event));
  }

  void abandon() {
    std::shared_ptr<Sink> dropped;
    const std::lock_guard lock(sink_mutex);
    dropped.swap(sink);
    abandoned = true;
  }

  // Copies are made only now, so that a waiting submission takes no more memory than its sender's text.
  Request next_request() {
    Request& original = requests[fed / copies];
    const int copy = fed % copies;
    Request request = copy + 1 < copies ? Request(original) : std::move(original);
    if (request.sampling.seed) *request.sampling.seed += copy;
    return request;
  }

  bool has_place() const { return queued && !displaced && !abandoned; }

  const Lane lane;
  const int copies;
  const int size;
  const Clock::time_point arrival = Clock::now();
  std::atomic<bool> abandoned = false;
  std::atomic<bool> displaced = false;

  // Under the `EngineThread`'s mutex.
  bool queued = true;  // one of its requests has yet to start
  int unseen;          // requests that the published load does not count

  // The engine's thread alone uses these.
  std::vector<Request> requests;
  int fed = 0;
  std::vector<RequestId> live;

  // A sink may drop its own ticket, so the lock is recursive and the caller holds the sink.
  std::recursive_mutex sink_mutex;
  std::shared_ptr<Sink> sink;
};

EngineThread::Ticket& EngineThread::Ticket::operator=(Ticket&& other) noexcept {
  const Ticket old(std::exchange(submission_, std::move(other.submission_)));
  return *this;
}

EngineThread::Ticket::~Ticket() {
  if (submission_) submission_->abandon();
}

EngineThread::EngineThread(Engine& engine)
    : engine_(engine), load_(engine.load()), thread_([this] { run(); }) {}

EngineThread::~EngineThread() {
  {
    const std::lock_guard lock(mutex_);
    stopping_ = true;
  }
  wake_.notify_one();
  thread_.join();
}

EngineThread::Ticket EngineThread::submit(std::vector<Request> requests, Sink sink, int copies) {
  if (const int64_t size = std::ssize(requests) * copies; size < 1 || size > kMaxSubmission) {
    fail("a request has {} prompts and choices, but must have 1 to {}", size, kMaxSubmission);
  }
  for (const Request& request : requests) engine_.validate(request);
  auto submission = std::make_shared<Submission>(std::move(requests), std::move(sink), copies);
  const std::lock_guard lock(mutex_);
  if (failure_) throw Error(*failure_);
  make_room(submission->lane);
  submissions_.push_back(submission);
  wake_.notify_one();
  return Ticket(std::move(submission));
}

void EngineThread::between_steps(FunctionRef<void(Engine&)> use) {
  const auto errand = std::make_shared<Errand>(Errand{use, {}});
  std::future<void> done = errand->done.get_future();
  {
    const std::lock_guard lock(mutex_);
    if (failure_) throw Error(*failure_);
    errands_.push_back(errand);
    wake_.notify_one();
  }
  done.get();
}

EngineLoad EngineThread::load() const {
  const std::lock_guard lock(mutex_);
  EngineLoad load = load_;
  for (const auto& submission : submissions_) {
    load.waiting[static_cast<int>(submission->lane)] += submission->unseen;
  }
  return load;
}

int EngineThread::retry_after_seconds() const {
  const std::lock_guard lock(mutex_);
  return estimate_wait();
}

bool EngineThread::broken() const {
  const std::lock_guard lock(mutex_);
  return failure_.has_value();
}

// Those that the next step is likely to start do not count as waiting.
int EngineThread::queue_capacity(Lane lane) const {
  const int vacant = engine_.limits().sequences - total_down_to(lane, load_.running);
  return engine_.options().max_queue + (total_down_to(lane, load_.waiting) > 0 ? 0 : vacant);
}

void EngineThread::make_room(Lane lane) {
  int queued = 0;
  Submission* last = nullptr;
  for (const auto& other : submissions_) {
    if (!other->has_place()) continue;
    ++queued;
    if (last == nullptr || other->lane >= last->lane) last = other.get();
  }
  if (queued < queue_capacity(lane)) return;
  if (last == nullptr || last->lane <= lane) {
    throw Overloaded(fmt::format("the queue is full, with {} waiting", queued), estimate_wait());
  }
  last->displaced = true;
}

int EngineThread::estimate_wait() const {
  double seconds = recent_wait_seconds_;
  const auto oldest = std::find_if(submissions_.begin(), submissions_.end(),
                                   [](const auto& one) { return one->has_place(); });
  if (oldest != submissions_.end()) {
    seconds = std::max(seconds, std::chrono::duration<double>(Clock::now() - (*oldest)->arrival).count());
  }
  return static_cast<int>(std::clamp(std::ceil(seconds), 1.0, kLongestRetrySeconds));
}

void EngineThread::run() {
  try {
    while (true) {
      std::unique_lock lock(mutex_);
      wake_.wait(lock, [&] { return stopping_ || !submissions_.empty() || !errands_.empty(); });
      if (stopping_) break;
      lock.unlock();
      serve();
    }
    fail_all({"the model was unloaded"});
  } catch (const std::exception& error) {
    const std::string failure = fmt::format("the engine failed: {}", error.what());
    {
      const std::lock_guard lock(mutex_);
      failure_ = failure;
    }
    fail_all({failure});
  }
}

void EngineThread::serve() {
  DeviceTurn turn(engine_.device());
  while (true) {
    run_errands();
    std::unique_lock lock(mutex_);
    if (stopping_ || submissions_.empty()) return;
    const Submissions current = submissions_;
    lock.unlock();
    Lane highest = Lane::kBackground;
    for (const auto& submission : current) {
      highest = std::min(highest, submission->lane);
      if (submission->abandoned || submission->displaced) {
        withdraw(*submission, {"the queue was full, and a higher lane took this request's place", true});
      } else {
        feed(*submission);
      }
    }
    step();
    turn.pass(kTimePrices[static_cast<int>(highest)]);
  }
}

void EngineThread::run_errands() {
  std::unique_lock lock(mutex_);
  const auto errands = std::exchange(errands_, {});
  lock.unlock();
  for (const auto& errand : errands) {
    try {
      errand->use(engine_);
      publish();
      errand->done.set_value();
    } catch (...) {
      errand->done.set_exception(std::current_exception());
    }
  }
}

// The engine holds no more of a submission than could run at once, so later ones need not wait for all of it.
void EngineThread::feed(Submission& submission) {
  while (submission.fed < submission.size && std::ssize(submission.live) < engine_.limits().sequences) {
    const RequestId id = engine_.submit(submission.next_request());
    routes_[id] = {&submission, submission.fed++};
    submission.live.push_back(id);
  }
}

void EngineThread::withdraw(Submission& submission, const Failed& why) {
  for (const RequestId id : std::exchange(submission.live, {})) {
    engine_.cancel(id);
    submission.send({routes_.extract(id).mapped().index, why});
  }
  while (submission.fed < submission.size) submission.send({submission.fed++, why});
}

// The load is published before the events, so whoever hears that a request is over finds its place free.
void EngineThread::step() {
  std::vector<Event> events = engine_.step();
  count_later_tokens(events);
  std::vector<std::pair<Submission*, Event>> outgoing;
  for (Event& event : events) {
    const auto route = routes_.find(event.request);
    if (route == routes_.end()) continue;  // withdrawn
    const auto [submission, index] = route->second;
    if (event.as<Finished>() != nullptr || event.as<Failed>() != nullptr) {
      std::erase(submission->live, event.request);
      routes_.erase(route);
    }
    if (auto* scored = std::get_if<Scored>(&event.what)) scored->logits = {};
    event.request = index;
    outgoing.emplace_back(submission, std::move(event));
  }
  publish();
  for (auto& [submission, event] : outgoing) submission->send(std::move(event));
}

void EngineThread::publish() {
  const std::lock_guard lock(mutex_);
  load_ = engine_.load();
  for (const auto& submission : submissions_) {
    submission->unseen = submission->size - submission->fed;
    if (submission->queued && submission->unseen == 0 &&
        std::all_of(submission->live.begin(), submission->live.end(),
                    [&](RequestId id) { return engine_.scheduler().has_started(id); })) {
      submission->queued = false;
      const std::chrono::duration<double> waited = Clock::now() - submission->arrival;
      recent_wait_seconds_ += (waited.count() - recent_wait_seconds_) / 8;
    }
  }
  std::erase_if(submissions_, [](const auto& one) { return one->unseen == 0 && one->live.empty(); });
}

void EngineThread::fail_all(const Failed& why) {
  std::unique_lock lock(mutex_);
  const Submissions unfinished = std::exchange(submissions_, {});
  for (const auto& errand : std::exchange(errands_, {}))
    errand->done.set_exception(std::make_exception_ptr(Error(why.message)));
  load_.running = load_.waiting = {};  // the counters stand
  load_.held_pages = load_.cached_pages = 0;
  lock.unlock();
  for (const auto& submission : unfinished) withdraw(*submission, why);
}

}  // namespace turing
