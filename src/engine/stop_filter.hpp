#pragma once

#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace turing {

// Cuts a stream of text before the first stop string that it completes, however the stream is split.
class StopFilter {
 public:
  explicit StopFilter(std::vector<std::string> stops) : stops_(std::move(stops)) {}

  // While it is not armed, text passes whatever it holds.
  void arm(bool armed) { armed_ = armed; }
  // Returns the text that is now known to precede any stop; what may begin one is held back.
  std::string push(std::string_view text);
  // At the end of the stream: what was held back.
  std::string finish() { return release(held_.size()); }

  // The stop that ended the stream, or empty.
  const std::string& matched() const { return matched_; }

 private:
  std::string release(size_t bytes);

  std::vector<std::string> stops_;
  bool armed_ = true;
  std::string held_;
  std::string matched_;
};

}  // namespace turing
