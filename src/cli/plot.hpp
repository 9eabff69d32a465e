#pragma once

#include <span>
#include <string>

namespace turing::cli {

struct Axis {
  std::string name;
  bool is_logarithmic = false;  // beyond 1 either way, and linear near 0
};

struct Point {
  std::string label;
  double quality;
  double memory;
  double tokens_per_second;  // 0 if unknown
};

// An SVG of two panels: quality against memory, and against speed.
std::string draw_plot(const std::string& title, const Axis& quality, const std::string& memory_name,
                      std::span<const Point> points);

}  // namespace turing::cli
