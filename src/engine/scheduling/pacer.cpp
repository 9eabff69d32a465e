#include "engine/scheduling/pacer.hpp"

#include <algorithm>

namespace turing {
namespace {

// The automatic target, in plain steps. Over two thirds of the time then go to other work, and a step that
// overshoots by a fifth still takes under four.
constexpr double kAutomaticStretch = 3.25;
// Takes the place of a target that the streams miss even alone.
constexpr double kLeastStretch = 1.5;
constexpr int kFirstRows = 8;
constexpr size_t kPlainSteps = 3;
constexpr int kStepsBetweenPlain = 32;
constexpr int kStepsBetweenPlainInDoubt = 4;
constexpr int kMissesBeforeShedding = 16;
// Far beyond any step, and within the range of `Work`.
constexpr double kMostWork = 1e15;
constexpr double kShortestSeconds = 1e-7;

}  // namespace

Work Pacer::allowance(int streams) const {
  if (wants_plain_step(streams)) return 0;
  if (work_per_second_ == 0) return kFirstRows * row_;
  return static_cast<Work>(std::clamp(work_per_second_ * slack(), 1.0, kMostWork));
}

bool Pacer::observe(const StepMix& mix, double seconds) {
  if (mix.streams == 0) {
    plain_seconds_.clear();
    misses_ = 0;
  } else if (mix.extra == 0) {
    if (mix.streams != plain_streams_) plain_seconds_.clear();
    if (plain_seconds_.size() == kPlainSteps) plain_seconds_.pop_front();
    plain_seconds_.push_back(seconds);
    plain_streams_ = mix.streams;
    steps_since_plain_ = 0;
  } else {
    ++steps_since_plain_;
    learn(mix.extra, seconds);
    return keeps_missing(mix, seconds);
  }
  return false;
}

bool Pacer::wants_plain_step(int streams) const {
  if (plain_seconds_.empty()) return true;
  const bool in_doubt = streams != plain_streams_ || plain_seconds_.size() == 1 || misses_ > 0;
  return steps_since_plain_ >= (in_doubt ? kStepsBetweenPlainInDoubt : kStepsBetweenPlain);
}

double Pacer::target(double plain) const {
  if (target_seconds_ == 0) return kAutomaticStretch * plain;
  return plain < target_seconds_ ? target_seconds_ : kLeastStretch * plain;
}

// Noise only ever slows a step, so the quickest is the best measure.
double Pacer::slack() const {
  const double plain = std::ranges::min(plain_seconds_);
  return std::max(target(plain) - plain, kShortestSeconds);
}

// The first rows ride almost free on the weights that a step reads anyway, so a step far below its
// allowance would promise too much.
void Pacer::learn(Work extra, double seconds) {
  if (work_per_second_ == 0) work_per_second_ = static_cast<double>(kFirstRows * row_) / slack();
  const double added = std::max(seconds - std::ranges::min(plain_seconds_), kShortestSeconds);
  const auto work = static_cast<double>(extra);
  if (added > slack()) {
    work_per_second_ += (std::min(work / added, work_per_second_) - work_per_second_) / 2;
  } else if (work >= 0.75 * work_per_second_ * slack()) {
    work_per_second_ += (std::min(work / added, 4 * work_per_second_) - work_per_second_) / 4;
  }
}

bool Pacer::keeps_missing(const StepMix& mix, double seconds) {
  if (!mix.lower_lanes) return false;
  const double plain = std::ranges::max(plain_seconds_);
  const bool reachable = target_seconds_ == 0 || plain < target_seconds_;
  misses_ = mix.overdrawn && reachable && seconds > target(plain) ? misses_ + 1 : 0;
  if (misses_ < kMissesBeforeShedding) return false;
  misses_ = 0;
  return true;
}

}  // namespace turing
