#pragma once

#include <functional>

#include "text/jinja/value.hpp"

namespace turing::jinja {

// The `loop` variable of a `for`.
class Loop {
 public:
  using Condition = std::function<bool(const Value&)>;

  // `source` has `items()`. The condition, if any, is asked as late as possible, because it may read
  // a namespace that the loop's body writes.
  Loop(Value source, Condition condition, int level);

  // The next item, or null.
  const Value* advance();
  // Forgets the condition, which borrows from the interpreter's stack, in case `loop` is kept.
  void close();

  const Value& source() const { return source_; }
  size_t index() const { return started_ - 1; }
  int level() const { return level_; }
  size_t length();
  Value attribute(const Value& name);

  const Macro* recursion = nullptr;  // what `loop(...)` runs, in a recursive loop
  Dict* memory = nullptr;            // for `loop.changed(...)`; the interpreter's, as it may hold `loop`

 private:
  const Value* item(size_t index);

  Value source_;
  Condition condition_;
  bool filtered_;
  std::vector<size_t> accepted_;  // positions in the source
  size_t examined_ = 0;
  size_t started_ = 0;
  int level_;
  Charge charge_;
};

}  // namespace turing::jinja
