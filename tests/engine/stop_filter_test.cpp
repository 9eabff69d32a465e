#include "engine/stop_filter.hpp"

#include <gtest/gtest.h>

#include <random>
#include <utility>

namespace turing {
namespace {

// The text before the stop that is complete first (of two, the longer), and that stop.
std::pair<std::string, std::string> cut(const std::string& text, const std::vector<std::string>& stops) {
  for (size_t end = 1; end <= text.size(); ++end) {
    for (size_t start = 0; start < end; ++start) {
      const std::string part = text.substr(start, end - start);
      if (std::count(stops.begin(), stops.end(), part) > 0) return {text.substr(0, start), part};
    }
  }
  return {text, ""};
}

std::string stream(StopFilter& filter, const std::string& text, size_t piece) {
  std::string shown;
  for (size_t start = 0; start < text.size(); start += piece) shown += filter.push(text.substr(start, piece));
  return shown + filter.finish();
}

TEST(StopFilter, AgreesWithAPlainSearchHoweverTheTextIsSplit) {
  std::mt19937 random(1);
  const auto word = [&](size_t size) {
    std::string text(size, ' ');
    for (char& letter : text) letter = "abc"[random() % 3];
    return text;
  };
  for (int round = 0; round < 2000; ++round) {
    const std::vector<std::string> stops{word(2 + random() % 4), word(2 + random() % 4)};
    const std::string text = word(random() % 24);
    StopFilter filter(stops);
    const std::string shown = stream(filter, text, 1 + random() % 7);
    ASSERT_EQ(std::pair(shown, filter.matched()), cut(text, stops)) << text;
  }
}

TEST(StopFilter, HoldsBackNoMoreThanItMust) {
  StopFilter filter({"aab"});
  EXPECT_EQ(filter.push("xaaa"), "xa");
  EXPECT_EQ(filter.push("c"), "aac");
}

}  // namespace
}  // namespace turing
