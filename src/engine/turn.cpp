#include "engine/turn.hpp"

#include <condition_variable>
#include <map>
#include <mutex>

namespace turing {

struct Turn::Line {
  void wait(Turn& turn, std::unique_lock<std::mutex>& lock) {
    const auto place = waiting.emplace(turn.used_, &turn);
    freed.wait(lock, [&] { return !taken && waiting.begin() == place; });
    waiting.erase(place);
    taken = true;
    least_used = turn.used_;
    turn.since_ = Clock::now();
  }

  void release() {
    taken = false;
    freed.notify_all();
  }

  std::mutex mutex;
  std::condition_variable freed;
  std::multimap<Clock::duration, Turn*> waiting;  // by the time that each has used
  Clock::duration least_used{};                   // where a newcomer starts: idleness earns no credit
  bool taken = false;
};

Turn::Line& Turn::line_of(const std::string& device) {
  static std::mutex mutex;
  static std::map<std::string, Line> lines;
  const std::lock_guard lock(mutex);
  return lines[device];
}

Turn::Turn(const std::string& device) : line_(line_of(device)) {
  std::unique_lock lock(line_.mutex);
  used_ = line_.least_used;
  line_.wait(*this, lock);
}

Turn::~Turn() {
  const std::lock_guard lock(line_.mutex);
  line_.release();
}

void Turn::pass() {
  std::unique_lock lock(line_.mutex);
  used_ += Clock::now() - since_;
  line_.release();
  line_.wait(*this, lock);
}

}  // namespace turing
