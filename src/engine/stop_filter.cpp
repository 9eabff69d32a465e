#include "engine/stop_filter.hpp"

#include <algorithm>
#include <utility>

namespace turing {
namespace {

constexpr size_t kNowhere = std::string::npos;

// Where the longest end of `text` that more text could turn into `stop` begins.
size_t start_of_partial(std::string_view text, std::string_view stop) {
  size_t start = text.size() - std::min(text.size(), stop.size());
  while (!stop.starts_with(text.substr(start))) ++start;
  return start;
}

}  // namespace

std::string StopFilter::push(std::string_view text) {
  if (!matched_.empty()) return "";
  held_ += text;
  if (!armed_) return finish();
  std::pair<size_t, size_t> first{kNowhere, kNowhere};  // a match's end and start
  size_t safe = held_.size();
  for (const std::string& stop : stops_) {
    const size_t start = held_.find(stop);
    if (start != kNowhere) first = std::min(first, {start + stop.size(), start});
    safe = std::min(safe, start_of_partial(held_, stop));
  }
  const auto [end, start] = first;
  if (end == kNowhere) return release(safe);
  matched_ = held_.substr(start, end - start);
  held_.resize(start);
  return release(start);
}

std::string StopFilter::release(size_t bytes) {
  std::string ready = held_.substr(0, bytes);
  held_.erase(0, bytes);
  return ready;
}

}  // namespace turing
