#include "cli/plot.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <vector>

namespace turing::cli {
namespace {

constexpr int kWidth = 900, kTop = 48, kPanelWidth = 360, kPanelHeight = 280, kLeft = 70, kPanelStride = 440;
constexpr int kLegendTop = kTop + kPanelHeight + 72, kLegendLine = 22;
constexpr std::array kColours{"#333333", "#0072b2", "#d55e00", "#009e73", "#a8558a", "#a67400", "#6a51a3"};

std::string escape(std::string_view text) {
  std::string escaped;
  for (const char c : text)
    escaped += c == '&' ? "&amp;" : c == '<' ? "&lt;" : c == '>' ? "&gt;" : std::string(1, c);
  return escaped;
}

std::string label(double x, double y, std::string_view anchor, std::string_view text,
                  std::string_view more = "") {
  return fmt::format("<text x='{:.1f}' y='{:.1f}' text-anchor='{}'{}>{}</text>\n", x, y, anchor, more,
                     escape(text));
}

std::string marker(double x, double y, size_t index) {
  return fmt::format("<circle cx='{:.1f}' cy='{:.1f}' r='8' fill='{}' stroke='white'/>\n", x, y,
                     kColours[index % kColours.size()]) +
         label(x, y + 3.5, "middle", std::to_string(index + 1), " fill='white' font-size='10'");
}

// From values to shares of an axis, with a margin at both ends.
class Scale {
 public:
  Scale(const std::vector<double>& values, bool is_logarithmic) : is_logarithmic_(is_logarithmic) {
    low_ = warp(std::ranges::min(values));
    high_ = warp(std::ranges::max(values));
    const double margin = high_ > low_ ? 0.08 * (high_ - low_) : std::max(0.1 * std::abs(high_), 0.5);
    low_ -= margin;
    high_ += margin;
  }

  double operator()(double value) const { return (warp(value) - low_) / (high_ - low_); }

  std::vector<double> ticks() const {
    const double low = unwarp(low_), high = unwarp(high_);
    std::vector<double> ticks;
    if (is_logarithmic_ && high_ - low_ > 3) {
      ticks = {0};
      for (int power = 0; std::pow(10, power) < std::max(-low, high); ++power) {
        for (const int digit : {-3, -1, 1, 3}) ticks.push_back(digit * std::pow(10, power));
      }
      std::erase_if(ticks, [&](double tick) { return tick < low || tick > high; });
      return ticks;
    }
    const double least = (high - low) / 7, unit = std::pow(10, std::floor(std::log10(least)));
    const double step = unit * (least <= 2 * unit ? 2 : least <= 5 * unit ? 5 : 10);
    for (auto count = static_cast<int64_t>(std::ceil(low / step)); count * step <= high; ++count)
      ticks.push_back(count * step);
    return ticks;
  }

 private:
  double warp(double value) const { return is_logarithmic_ ? std::asinh(value) : value; }
  double unwarp(double value) const { return is_logarithmic_ ? std::sinh(value) : value; }

  bool is_logarithmic_;
  double low_ = 0;
  double high_ = 0;
};

std::string draw_panel(int left, const Axis& quality, const std::string& name, double Point::*measure,
                       std::span<const Point> points) {
  const auto is_known = [&](const Point& point) {
    return point.*measure > 0 && std::isfinite(point.quality);
  };
  std::vector<double> xs, ys;
  for (const Point& point : points) {
    if (!is_known(point)) continue;
    xs.push_back(point.*measure);
    ys.push_back(point.quality);
  }
  if (xs.empty()) return "";
  const Scale across(xs, false), up(ys, quality.is_logarithmic);
  constexpr int kBottom = kTop + kPanelHeight;
  const auto x_of = [&](double value) { return left + kPanelWidth * across(value); };
  const auto y_of = [&](double value) { return kBottom - kPanelHeight * up(value); };

  std::string svg;
  for (const double tick : across.ticks()) {
    svg += fmt::format("<path d='M{:.1f} {}V{}' stroke='#e4e4e4'/>\n", x_of(tick), kTop, kBottom);
    svg += label(x_of(tick), kBottom + 16, "middle", fmt::format("{:g}", tick));
  }
  for (const double tick : up.ticks()) {
    if (tick < 0 && std::ranges::min(ys) >= 0) continue;
    svg += fmt::format("<path d='M{} {:.1f}h{}' stroke='#e4e4e4'/>\n", left, y_of(tick), kPanelWidth);
    svg += label(left - 6, y_of(tick) + 4, "end", fmt::format("{:g}", tick));
  }
  svg += fmt::format("<rect x='{}' y='{}' width='{}' height='{}' fill='none' stroke='#888'/>\n", left, kTop,
                     kPanelWidth, kPanelHeight);
  svg += label(left + kPanelWidth / 2.0, kBottom + 38, "middle", name);
  svg += label(-(kTop + kPanelHeight / 2.0), left - 46, "middle",
               quality.name + (quality.is_logarithmic ? " (logarithmic beyond 1)" : ""),
               " transform='rotate(-90)'");
  // A marker that would hide another moves aside, and points at its place.
  std::vector<std::pair<double, double>> taken;
  std::string markers;
  for (size_t index = 0; index < points.size(); ++index) {
    if (!is_known(points[index])) continue;
    const double place = x_of(points[index].*measure), y = y_of(points[index].quality);
    double x = place;
    const auto is_near = [&](const auto& other) {
      return std::hypot(other.first - x, other.second - y) < 12;
    };
    while (std::ranges::any_of(taken, is_near)) x += place < left + kPanelWidth / 2.0 ? 24 : -24;
    taken.emplace_back(x, y);
    if (x != place) svg += fmt::format("<path d='M{:.1f} {:.1f}H{:.1f}' stroke='black'/>\n", place, y, x);
    markers += marker(x, y, index);
  }
  return svg + markers;
}

}  // namespace

std::string draw_plot(const std::string& title, const Axis& quality, const std::string& memory_name,
                      std::span<const Point> points) {
  const size_t lines = (points.size() + 1) / 2;
  std::string svg = fmt::format(
      "<svg xmlns='http://www.w3.org/2000/svg' width='{0}' height='{1}' viewBox='0 0 {0} {1}' "
      "font-family='sans-serif' font-size='12'>\n<rect width='{0}' height='{1}' fill='white'/>\n",
      kWidth, kLegendTop + lines * kLegendLine);
  svg += label(kWidth / 2.0, 26, "middle", title, " font-size='14'");
  svg += draw_panel(kLeft, quality, memory_name, &Point::memory, points);
  svg += draw_panel(kLeft + kPanelStride, quality, "decoding, tokens/s", &Point::tokens_per_second, points);
  for (size_t index = 0; index < points.size(); ++index) {
    const size_t x = kLeft + 8 + index / lines * kPanelStride, y = kLegendTop + index % lines * kLegendLine;
    svg += marker(x, y, index) + label(x + 14.0, y + 4.0, "start", points[index].label);
  }
  return svg + "</svg>\n";
}

}  // namespace turing::cli
