#pragma once

#include <algorithm>
#include <string>
#include <utility>

#include "cli/terminal.hpp"
#include "engine/engine.hpp"

namespace turing::cli {

// Long work: a status line, and on every tenth of the way a line that stays.
class Stage {
 public:
  explicit Stage(std::string name) : name_(std::move(name)) { tell(name_); }

  void operator()(double share) const {
    const int percent = static_cast<int>(100 * share), last = std::exchange(percent_, percent);
    if (percent == last || percent == 100) return;
    const double minutes = (steady_seconds() - start_) / 60;
    const std::string line = fmt::format("{}: {}%, about {:.0f} min left", name_, percent,
                                         std::max(minutes / share - minutes, 1.0));
    (percent / 10 > last / 10 && minutes > 0.1 ? tell : show_status)(line);
  }

 private:
  std::string name_;
  double start_ = steady_seconds();
  mutable int percent_ = 0;
};

}  // namespace turing::cli
