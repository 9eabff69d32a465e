#include "memory/prefix_cache.hpp"

#include <algorithm>
#include <utility>

namespace turing {

void PrefixCache::keep(std::vector<Token> tokens, PageTable table) {
  pool_.shrink(table, pages_for(std::ssize(tokens)));
  if (table.empty()) return;
  pages_ += static_cast<int>(table.size());
  entries_.push_back({std::move(tokens), std::move(table)});
  if (std::ssize(entries_) > max_entries_) shorten_oldest(0);
}

int PrefixCache::take(std::span<const Token> tokens, PageTable& table) {
  const auto common_length = [&](const Entry& entry) {
    const auto ends = std::mismatch(tokens.begin(), tokens.end(), entry.tokens.begin(), entry.tokens.end());
    return static_cast<int>(ends.first - tokens.begin());
  };
  const auto best = std::max_element(entries_.begin(), entries_.end(), [&](const Entry& a, const Entry& b) {
    return common_length(a) < common_length(b);
  });
  const int length = best == entries_.end() ? 0 : common_length(*best);
  if (length == 0) return 0;
  table = std::move(best->table);
  entries_.erase(best);
  pages_ -= static_cast<int>(table.size());
  pool_.shrink(table, pages_for(length));
  return length;
}

void PrefixCache::make_room(int count) {
  while (pool_.free() < count && !entries_.empty()) {
    shorten_oldest(std::max(static_cast<int>(entries_.front().table.size()) - (count - pool_.free()), 0));
  }
}

void PrefixCache::shorten_oldest(int keep_pages) {
  Entry& oldest = entries_.front();
  pages_ -= static_cast<int>(oldest.table.size()) - keep_pages;
  pool_.shrink(oldest.table, keep_pages);
  oldest.tokens.resize(static_cast<size_t>(keep_pages) * kPageTokens);
  if (keep_pages == 0) entries_.pop_front();
}

}  // namespace turing
