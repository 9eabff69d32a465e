#pragma once

#include <cstddef>
#include <utility>

namespace turing::jinja {

// A template arrives with a model's files, so nothing that it asks for is unbounded.
inline constexpr size_t kMaxSourceBytes = size_t{1} << 20;
inline constexpr int kMaxNesting = 100;           // blocks and brackets in the source
inline constexpr int kMaxExpressionHeight = 500;  // `a + b + c` is three high
inline constexpr int kMaxRecursion = 2000;        // statements and expressions under way, across macros
inline constexpr int kMaxValueDepth = 256;
inline constexpr int kMaxRange = 100'000;  // as in Jinja's sandbox

struct Limits {
  size_t steps = 200'000'000;
  size_t text_bytes = size_t{64} << 20;  // of any one string, and of the output
  size_t memory_bytes = size_t{512} << 20;
};

// What one render has used. While it lives, it meters all work on values in its thread.
class Budget {
 public:
  explicit Budget(const Limits& limits) : limits_(limits), outer_(std::exchange(current, this)) {}
  ~Budget() { current = outer_; }
  Budget(const Budget&) = delete;
  Budget& operator=(const Budget&) = delete;

  static void spend(size_t steps) {
    if (current && (current->steps_ += steps) > current->limits_.steps) current->fail_on_steps();
  }
  // For copying, comparing or searching bytes.
  static void spend_bytes(size_t bytes) { spend(1 + bytes / 32); }
  static void check_text_size(size_t bytes);

 private:
  friend class Charge;
  [[noreturn]] void fail_on_steps() const;

  static inline thread_local Budget* current = nullptr;
  Limits limits_;
  Budget* outer_;
  size_t steps_ = 0;
  size_t memory_ = 0;
};

// Memory that counts against the budget until its holder dies. Outside a render it is free.
class Charge {
 public:
  Charge() = default;
  Charge(Charge&& other) noexcept : budget_(other.budget_), bytes_(std::exchange(other.bytes_, 0)) {}
  ~Charge() {
    if (bytes_ > 0) budget_->memory_ -= bytes_;
  }

  void add(size_t bytes);

 private:
  Budget* budget_ = Budget::current;
  size_t bytes_ = 0;
};

// One level of a recursion that input drives.
class Descent {
 public:
  Descent(int& depth, int limit, const char* what);
  ~Descent() { --depth_; }
  Descent(const Descent&) = delete;
  Descent& operator=(const Descent&) = delete;

 private:
  int& depth_;
};

}  // namespace turing::jinja
