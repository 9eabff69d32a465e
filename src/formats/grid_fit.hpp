#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>
#include <cstring>

// Fits a few numbers to evenly spaced levels, by weighted least squares.
namespace turing::grid_fit {

// The levels scale * step + offset, for whole steps from `lowest` to `highest`.
struct Grid {
  float scale;
  float offset;
  int lowest;
  int highest;
};

// Weighted sums over a group's numbers x and their nearest steps q.
struct Sums {
  float q;
  float qq;
  float qx;
};

inline float inverse(float scale) { return std::abs(scale) < 1e-30F ? 0 : 1 / scale; }

// The numbers that share one grid.
template <int Size>
class Group {
 public:
  // `weights` says what each number's squared error costs; null for all alike.
  explicit Group(const float* values, const float* weights = nullptr) {
    std::memcpy(x_, values, sizeof x_);
    for (Lanes& w : w_) w = Lanes{} + 1;
    if (weights != nullptr) std::memcpy(w_, weights, sizeof w_);
    Lanes least = x_[0], most = x_[0], sum{}, weight{};
    for (int i = 0; i < Size / kLanes; ++i) {
      least = x_[i] < least ? x_[i] : least;
      most = x_[i] > most ? x_[i] : most;
      sum += w_[i] * x_[i];
      weight += w_[i];
    }
    weight_ = total(weight);
    least_ = std::min({least[0], least[1], least[2], least[3]});
    most_ = std::max({most[0], most[1], most[2], most[3]});
    sum_ = total(sum);
  }

  // The number of greatest magnitude.
  float peak() const { return -least_ > most_ ? least_ : most_; }

  // Writes each number's nearest step, counted from the lowest.
  void write_codes(const Grid& grid, uint8_t* codes) const {
    for_steps(grid, [&](Lanes q, Lanes, Lanes) {
      for (int i = 0; i < kLanes; ++i) *codes++ = static_cast<int>(q[i]) - grid.lowest;
    });
  }

  float squared_error(const Grid& grid) const {
    Lanes squares{};
    for_steps(grid, [&](Lanes q, Lanes x, Lanes w) {
      const Lanes error = q * grid.scale + grid.offset - x;
      squares += w * error * error;
    });
    return total(squares);
  }

  // The best scale for steps from -reach to reach - 1. Each trial puts the peak at step -(reach + stretch),
  // then refits the scale to the steps that this gives.
  template <size_t Trials>
  float fit_scale(int reach, const std::array<float, Trials>& stretches) const {
    float best_scale = 0, best_gain = 0;
    for (const float stretch : stretches) {
      const Sums s = sums({-peak() / (reach + stretch), 0, -reach, reach - 1});
      const float scale = s.qx * inverse(s.qq);
      if (const float gain = scale * s.qx; gain > best_gain) best_gain = gain, best_scale = scale;
    }
    return best_scale;
  }

  // The best grid with steps from 0 to `highest` and an offset that is not positive. Each trial spreads the
  // numbers over highest + stretch steps, from one end or the other, then refits by linear regression.
  template <size_t Trials>
  Grid fit_scale_and_offset(int highest, const std::array<float, Trials>& stretches) const {
    const float floor = std::min(least_, 0.0F);
    Grid best{(most_ - floor) / highest, floor, 0, highest};
    float best_gain = 0;
    for (const float stretch : stretches) {
      const float spacing = (most_ - floor) / (highest + stretch);
      for (const float start : {floor, most_ - spacing * highest}) {
        const Sums s = sums({spacing, start, 0, highest});
        float scale = (weight_ * s.qx - s.q * sum_) * inverse(weight_ * s.qq - s.q * s.q);
        float offset = (sum_ - scale * s.q) * inverse(weight_);
        if (offset > 0) offset = 0, scale = s.qx * inverse(s.qq);
        if (const float gain = scale * s.qx + offset * sum_; gain > best_gain)
          best_gain = gain, best = {scale, offset, 0, highest};
      }
    }
    return best;
  }

 private:
  // Four floats are a register on every processor, and fixing the width fixes the order of additions.
  static constexpr int kLanes = 4;
  using Lanes = float __attribute__((vector_size(kLanes * sizeof(float))));

  static float total(Lanes lanes) { return (lanes[0] + lanes[2]) + (lanes[1] + lanes[3]); }

  template <class Visit>
  void for_steps(const Grid& grid, Visit visit) const {
    constexpr float kRounder = 0x1.8p23F;  // floats of this size are whole numbers
    const float per_unit = inverse(grid.scale);
    const Lanes lowest = Lanes{} + static_cast<float>(grid.lowest),
                highest = Lanes{} + static_cast<float>(grid.highest);
    for (int i = 0; i < Size / kLanes; ++i) {
      Lanes q = (x_[i] - grid.offset) * per_unit;
      q = q > lowest ? q : lowest;
      q = q < highest ? q : highest;
      visit(q + kRounder - kRounder, x_[i], w_[i]);
    }
  }

  Sums sums(const Grid& grid) const {
    Lanes steps{}, squares{}, products{};
    for_steps(grid, [&](Lanes q, Lanes x, Lanes w) {
      steps += w * q;
      squares += w * q * q;
      products += w * q * x;
    });
    return {total(steps), total(squares), total(products)};
  }

  Lanes x_[Size / kLanes];
  Lanes w_[Size / kLanes];
  float weight_;
  float least_;
  float most_;
  float sum_;
};

}  // namespace turing::grid_fit
