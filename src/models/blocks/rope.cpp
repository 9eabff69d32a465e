#include "models/blocks/rope.hpp"

#include <algorithm>
#include <cmath>
#include <numbers>

namespace turing {
namespace {

constexpr double kTurn = 2 * std::numbers::pi;
constexpr double kLeast = 1e-6;  // bounds for every ratio
constexpr double kMost = 1e6;

struct Rope {
  std::vector<float> frequencies;  // radians a position, for each pair of a head
  float scale = 1;                 // of both queries and keys
  int context = 0;
  std::span<const int> axes;
};

std::string key(std::string_view name) { return "rope_parameters." + std::string(name); }

double ratio(const Settings& settings, std::string_view name, std::optional<double> fallback = {}) {
  return settings.number(key(name), kLeast, kMost, fallback);
}

int trained_context(const Settings& settings, const Rope& rope) {
  return settings.integer(key("original_max_position_embeddings"), 1, kMaxContext, rope.context);
}

// Each scaling slows some pairs by `factor`. A pair's `share` of that is held between none and all.
void slow_down(float& frequency, double factor, double share) {
  frequency *= std::lerp(1.0, 1 / factor, std::clamp(share, 0.0, 1.0));
}

void scale_linearly(const Settings& settings, Rope& rope) {
  for (float& frequency : rope.frequencies) slow_down(frequency, ratio(settings, "factor"), 1);
}

// Slows the pairs that turned few times within the trained context.
void scale_as_llama3(const Settings& settings, Rope& rope) {
  const double few = ratio(settings, "low_freq_factor");
  const double many = ratio(settings, "high_freq_factor");
  if (many < few) settings.refuse(key("high_freq_factor"), "which is less than low_freq_factor");
  for (float& frequency : rope.frequencies) {
    const double turns = trained_context(settings, rope) * frequency / kTurn;
    slow_down(frequency, ratio(settings, "factor"), (many - turns) / std::max(many - few, kLeast));
  }
}

// YaRN (Peng et al., 2023) ramps over the pairs' indices instead, and sharpens attention.
void scale_as_yarn(const Settings& settings, double theta, Rope& rope) {
  const int trained = trained_context(settings, rope);
  const double factor = ratio(settings, "factor", static_cast<double>(rope.context) / trained);
  const int pairs = static_cast<int>(rope.frequencies.size());

  const auto pair_that_turns = [&](double times) {
    return pairs * std::log(trained / (times * kTurn)) / std::log(theta);
  };
  double first = pair_that_turns(ratio(settings, "beta_fast", 32));
  double last = pair_that_turns(ratio(settings, "beta_slow", 1));
  if (settings.flag(key("truncate"), true)) first = std::floor(first), last = std::ceil(last);
  first = std::max(first, 0.0);
  last = std::min(last, 2.0 * pairs - 1);
  for (int i = 0; i < pairs; ++i)
    slow_down(rope.frequencies[i], factor, (i - first) / (last == first ? 1e-3 : last - first));

  const auto sharpening = [&](double weight) { return 1 + 0.1 * weight * std::log(std::max(factor, 1.0)); };
  const double above = settings.number(key("mscale"), 0, kMost, 0);
  const double below = settings.number(key("mscale_all_dim"), 0, kMost, 0);
  const double usual = above != 0 && below != 0 ? sharpening(above) / sharpening(below) : sharpening(1);
  rope.scale = ratio(settings, "attention_factor", usual);
  rope.context = static_cast<int>(std::clamp<double>(trained * factor, rope.context, kMaxContext));
}

// Each pair's frequency over its number in the list `name`.
std::vector<float> divided(const Settings& settings, const std::string& name,
                           std::vector<float> frequencies) {
  const std::vector<double> divisors = settings.numbers(name);
  const auto is_usable = [](double divisor) { return divisor >= kLeast; };
  if (divisors.size() != frequencies.size() || !std::ranges::all_of(divisors, is_usable))
    settings.refuse(name, fmt::format("but not a list of {} positive numbers", frequencies.size()));
  for (size_t i = 0; i < divisors.size(); ++i) frequencies[i] /= divisors[i];
  return frequencies;
}

// LongRoPE (Ding et al., 2024) lists what each pair is slowed by, in short contexts and in long ones.
Rotaries scale_as_longrope(const Settings& settings, Weights& weights, const Rope& rope) {
  const int trained = settings.integer(key("original_max_position_embeddings"), 2, kMaxContext);
  const double factor = ratio(settings, "factor", static_cast<double>(rope.context) / trained);
  const float scale =
      ratio(settings, "attention_factor", std::sqrt(1 + std::log(std::max(factor, 1.0)) / std::log(trained)));
  const auto slowed_by = [&](std::string_view list) {
    return make_rotary(weights, divided(settings, key(list), rope.frequencies), rope.axes, scale);
  };
  return {slowed_by("short_factor"), slowed_by("long_factor"), trained, rope.context};
}

}  // namespace

Rotary make_rotary(Weights& weights, std::span<const float> frequencies, std::span<const int> axes,
                   float scale) {
  const int pairs = static_cast<int>(frequencies.size());
  if (axes.empty()) return {weights.constant(frequencies), pairs, scale};
  std::vector<float> by_axis(kAxes * frequencies.size());
  for (int pair = 0; pair < pairs; ++pair) by_axis[axes[pair] * pairs + pair] = frequencies[pair];
  return {weights.constant(by_axis), pairs, scale, true};
}

Rotaries read_rope(const Settings& settings, Weights& weights, const Geometry& geometry, int turned_width,
                   std::span<const int> axes) {
  if (turned_width % 2 != 0) fail("heads of odd width {} cannot be rotated in pairs", turned_width);
  settings.require("rope_interleaved", false);
  // transformers and llama.cpp ignore attn_factor, which DeepSeek-R1-0528-Qwen3-8B has.
  settings.allow_only(key(""), {"rope_type", "rope_theta", "partial_rotary_factor", "factor", "finetuned",
                                "original_max_position_embeddings", "low_freq_factor", "high_freq_factor",
                                "beta_fast", "beta_slow", "truncate", "attention_factor", "mscale",
                                "mscale_all_dim", "attn_factor", "short_factor", "long_factor"});

  const double theta = settings.number(key("rope_theta"), 1 + kLeast, 1e15, 10000);
  const int pairs = turned_width / 2;
  Rope rope{.context = geometry.context, .axes = axes};
  for (int i = 0; i < pairs; ++i)
    rope.frequencies.push_back(std::pow(theta, -static_cast<double>(i) / pairs));

  const std::string type = settings.text(key("rope_type"), "default");
  if (type == "longrope") return scale_as_longrope(settings, weights, rope);
  if (type == "linear") {
    scale_linearly(settings, rope);
  } else if (type == "llama3") {
    scale_as_llama3(settings, rope);
  } else if (type == "yarn") {
    scale_as_yarn(settings, theta, rope);
  } else if (type == "default") {
    settings.require(key("factor"), 1.0);
  } else if (type != "dynamic") {  // which changes nothing within the context
    settings.refuse(key("rope_type"),
                    "but only default, dynamic, linear, llama3, longrope and yarn are supported");
  }
  if (settings.has("rope_frequency_divisors"))
    rope.frequencies = divided(settings, "rope_frequency_divisors", rope.frequencies);
  return {.within_trained = make_rotary(weights, rope.frequencies, axes, rope.scale),
          .context = rope.context};
}

Rotaries read_rope(const Settings& settings, Weights& weights, const Geometry& geometry,
                   std::span<const int> axes) {
  settings.require(key("partial_rotary_factor"), 1.0);
  return read_rope(settings, weights, geometry, geometry.head_width, axes);
}

}  // namespace turing
