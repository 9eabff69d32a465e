#include "models/blocks/rope.hpp"

#include <algorithm>
#include <cmath>
#include <numbers>

namespace turing {
namespace {

constexpr double kTurn = 2 * std::numbers::pi;
constexpr double kLeast = 1e-6;  // bounds for every ratio
constexpr double kMost = 1e6;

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

}  // namespace

Rope read_rope(const Settings& settings, const Geometry& geometry) {
  if (geometry.head_width % 2 != 0)
    fail("heads of odd width {} cannot be rotated in pairs", geometry.head_width);
  settings.require(key("partial_rotary_factor"), 1.0);
  settings.require("rope_interleaved", false);

  const double theta = settings.number(key("rope_theta"), 1 + kLeast, 1e15, 10000);
  const int pairs = geometry.head_width / 2;
  Rope rope{.context = geometry.context};
  for (int i = 0; i < pairs; ++i)
    rope.frequencies.push_back(std::pow(theta, -static_cast<double>(i) / pairs));

  const std::string type = settings.text(key("rope_type"), "default");
  if (type == "linear") {
    scale_linearly(settings, rope);
  } else if (type == "llama3") {
    scale_as_llama3(settings, rope);
  } else if (type == "yarn") {
    scale_as_yarn(settings, theta, rope);
  } else if (type == "default") {
    settings.require(key("factor"), 1.0);
  } else if (type != "dynamic") {  // which changes nothing within the context
    settings.refuse(key("rope_type"), "but only default, dynamic, linear, llama3 and yarn are supported");
  }
  // transformers and llama.cpp ignore attn_factor, which DeepSeek-R1-0528-Qwen3-8B has.
  settings.allow_only(
      key(""), {"rope_type", "rope_theta", "partial_rotary_factor", "factor", "finetuned",
                "original_max_position_embeddings", "low_freq_factor", "high_freq_factor", "beta_fast",
                "beta_slow", "truncate", "attention_factor", "mscale", "mscale_all_dim", "attn_factor"});

  const std::vector<double> divisors = settings.numbers("rope_frequency_divisors");
  const auto is_usable = [](double divisor) { return divisor >= kLeast; };
  if (!divisors.empty() && (std::ssize(divisors) != pairs || !std::ranges::all_of(divisors, is_usable)))
    settings.refuse("rope_frequency_divisors", fmt::format("but not one of {} positive numbers", pairs));
  for (size_t i = 0; i < divisors.size(); ++i) rope.frequencies[i] /= divisors[i];
  return rope;
}

}  // namespace turing
