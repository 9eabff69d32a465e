#include "text/jinja/budget.hpp"

#include "base/error.hpp"

namespace turing::jinja {

void Budget::check_text_size(size_t bytes) {
  if (current && bytes > current->limits_.text_bytes) {
    fail("text grows past {} bytes", current->limits_.text_bytes);
  }
}

void Budget::fail_on_steps() const { fail("rendering takes more than {} steps", limits_.steps); }

void Charge::add(size_t bytes) {
  if (!budget_) return;
  bytes_ += bytes;
  budget_->memory_ += bytes;
  if (budget_->memory_ > budget_->limits_.memory_bytes) {
    fail("rendering needs more than {} bytes of memory", budget_->limits_.memory_bytes);
  }
}

Descent::Descent(int& depth, int limit, const char* what) : depth_(depth) {
  if (depth >= limit) fail("{} is more than {} deep", what, limit);
  ++depth;
}

}  // namespace turing::jinja
