#include "engine/stop_filter.hpp"

#include <algorithm>
#include <utility>

namespace turing {
namespace {

constexpr size_t kNowhere = std::string::npos;

// Where the longest end of `text` that more text could turn into `mark` begins.
size_t start_of_partial(std::string_view text, std::string_view mark) {
  size_t start = text.size() - std::min(text.size(), mark.size());
  while (!mark.starts_with(text.substr(start))) ++start;
  return start;
}

}  // namespace

StopFilter::StopFilter(std::vector<std::string> stops, const std::optional<ReasoningMarks>& reasoning)
    : stops_(std::move(stops)),
      marks_(reasoning.value_or(ReasoningMarks{})),
      part_(reasoning && !stops_.empty() ? Part::kUndecided : Part::kAnswer) {}

std::string StopFilter::push(std::string_view text) {
  if (!matched_.empty()) return "";
  held_ += text;
  if (part_ == Part::kUndecided) {
    const auto opening =
        std::string_view(held_).substr(std::min(held_.find_first_not_of(" \n"), held_.size()));
    if (opening.starts_with(marks_.open)) {
      part_ = Part::kReasoning;
    } else if (!marks_.open.starts_with(opening)) {
      part_ = Part::kAnswer;
    }
  }
  std::string ready = part_ == Part::kReasoning ? release_reasoning() : "";
  if (part_ == Part::kAnswer) ready += release_answer();
  return ready;
}

std::string StopFilter::finish() {
  const std::string ready = part_ == Part::kUndecided ? release_answer() : "";
  return ready + release(held_.size());
}

std::string StopFilter::release(size_t bytes) {
  std::string ready = held_.substr(0, bytes);
  held_.erase(0, bytes);
  return ready;
}

std::string StopFilter::release_reasoning() {
  const size_t close = held_.find(marks_.close);
  if (close == kNowhere) return release(start_of_partial(held_, marks_.close));
  part_ = Part::kAnswer;
  return release(close + marks_.close.size());
}

std::string StopFilter::release_answer() {
  if (!armed_) return release(held_.size());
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

}  // namespace turing
