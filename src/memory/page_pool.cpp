#include "memory/page_pool.hpp"

#include "base/error.hpp"

namespace turing {

void PagePool::grow(PageTable& table, int count) {
  invariant(count <= free(), "only free pages are handed out");
  for (; count > 0 && !returned_.empty(); --count, returned_.pop()) table.push_back(returned_.top());
  for (; count > 0; --count) table.push_back(first_untouched_++);
}

void PagePool::shrink(PageTable& table, int keep) {
  for (; std::ssize(table) > keep; table.pop_back()) returned_.push(table.back());
}

}  // namespace turing
