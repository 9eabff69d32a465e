#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "engine/request.hpp"

namespace turing {

// Cuts a stream of text before the first stop string that it completes, however the stream is split.
class StopFilter {
 public:
  StopFilter(std::vector<std::string> stops, const std::optional<ReasoningMarks>& reasoning);

  // While it is not armed, text passes whatever it holds.
  void arm(bool armed) { armed_ = armed; }
  // Returns the text that is now known to precede any stop; what may begin one is held back.
  std::string push(std::string_view text);
  // At the end of the stream: what was held back.
  std::string finish();

  // The stop that ended the stream, or empty.
  const std::string& matched() const { return matched_; }

 private:
  enum class Part : uint8_t { kUndecided, kReasoning, kAnswer };

  std::string release(size_t bytes);
  std::string release_reasoning();
  std::string release_answer();

  std::vector<std::string> stops_;
  ReasoningMarks marks_;
  Part part_;
  bool armed_ = true;
  std::string held_;
  std::string matched_;
};

}  // namespace turing
