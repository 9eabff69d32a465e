#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <cstring>

#include "formats/blocks.hpp"

// Fits a few numbers to a format's levels, by weighted least squares.
namespace turing::grid_fit {

// Four floats are a register on every processor, and fixing the width fixes the order of additions.
inline constexpr int kLanes = 4;
using Lanes = float __attribute__((vector_size(kLanes * sizeof(float))));

inline float total(Lanes lanes) { return (lanes[0] + lanes[2]) + (lanes[1] + lanes[3]); }
inline float inverse(float scale) { return std::abs(scale) < 1e-30F ? 0 : 1 / scale; }

// The whole numbers from `Lowest` to `Highest`, whose codes count from 0.
template <int Lowest, int Highest>
struct EvenLevels {
  static constexpr int kLowest = Lowest, kHighest = Highest;

  static Lanes nearest(Lanes x) {
    constexpr float kRounder = 0x1.8p23F;  // floats of this size are whole numbers
    const Lanes lowest = Lanes{} + float{Lowest}, highest = Lanes{} + float{Highest};
    x = x > lowest ? x : lowest;
    x = x < highest ? x : highest;
    return x + kRounder - kRounder;
  }
  static int code(int level) { return level - Lowest; }
};

// IQ4's sixteen, which lie closer together near zero.
struct Iq4Levels {
  static constexpr int kLowest = iq4_level(0), kHighest = iq4_level(15);

  static Lanes nearest(Lanes x) {
    Lanes level = Lanes{} + float{kLowest};
#pragma GCC unroll 16
    for (int code = 1; code < 16; ++code) {
      const float below = iq4_level(code - 1), above = iq4_level(code);
      level += x > (below + above) / 2 ? Lanes{} + (above - below) : Lanes{};
    }
    return level;
  }
  static int code(int level) {
    int code = 0;
    while (iq4_level(code) < level) ++code;
    return code;
  }
};

// A level stands for scale * level + offset.
struct Grid {
  float scale;
  float offset = 0;
};

// Where to try a group's extreme, in levels past the last: `count` places from `first` to `last`.
struct Stretches {
  float first;
  float last;
  int count;

  float operator[](int trial) const { return first + (last - first) * trial / (count - 1); }
};

// The numbers that share one grid.
template <class Levels, int Size>
class Group {
 public:
  // `weights` says what each number's squared error costs.
  Group(const float* values, const float* weights) {
    std::memcpy(x_, values, sizeof x_);
    std::memcpy(w_, weights, sizeof w_);
    Lanes least = x_[0], most = x_[0], sum{}, weight{};
    for (int i = 0; i < kVectors; ++i) {
      least = x_[i] < least ? x_[i] : least;
      most = x_[i] > most ? x_[i] : most;
      sum += w_[i] * x_[i];
      weight += w_[i];
    }
    least_ = std::min({least[0], least[1], least[2], least[3]});
    most_ = std::max({most[0], most[1], most[2], most[3]});
    sum_ = total(sum);
    weight_ = total(weight);
  }

  // The number of greatest magnitude.
  float peak() const { return -least_ > most_ ? least_ : most_; }

  void write_codes(Grid grid, uint8_t* codes) const {
    for_levels(grid, [&](Lanes q, Lanes, Lanes) {
      for (int i = 0; i < kLanes; ++i) *codes++ = Levels::code(static_cast<int>(q[i]));
    });
  }

  float squared_error(Grid grid) const {
    Lanes squares{};
    for_levels(grid, [&](Lanes q, Lanes x, Lanes w) {
      const Lanes error = q * grid.scale + grid.offset - x;
      squares += w * error * error;
    });
    return total(squares);
  }

  // The best scale without an offset. Each trial puts the peak near the lowest level, or with `both_ends`
  // also near the highest, then refits the scale to the levels that this gives.
  float fit_scale(Stretches stretches, bool both_ends) const {
    float best_scale = 0, best_gain = 0;
    const auto attempt = [&](float peak_level) {
      const Sums s = sums({peak() / peak_level});
      const float scale = s.qx * inverse(s.qq);
      if (const float gain = scale * s.qx; gain > best_gain) best_gain = gain, best_scale = scale;
    };
    attempt(Levels::kLowest);
    for (int trial = 0; trial < stretches.count; ++trial) {
      attempt(Levels::kLowest - stretches[trial]);
      if (both_ends) attempt(Levels::kHighest + stretches[trial]);
    }
    return best_scale;
  }

  // The best grid for levels from 0, with an offset of at most `ceiling`. Each trial spreads the numbers over
  // more or fewer levels than there are, from one end or the other, then refits by linear regression.
  Grid fit_scale_and_offset(Stretches stretches, float ceiling) const {
    const float floor = std::min(least_, ceiling);
    Grid best{(most_ - floor) / Levels::kHighest, floor};
    float best_gain = 0;
    const auto attempt = [&](Grid grid) {
      const Sums s = sums(grid);
      float scale = (weight_ * s.qx - s.q * sum_) * inverse(weight_ * s.qq - s.q * s.q);
      float offset = (sum_ - scale * s.q) * inverse(weight_);
      if (offset > ceiling) offset = ceiling, scale = (s.qx - ceiling * s.q) * inverse(s.qq);
      if (const float gain = scale * s.qx + offset * sum_; gain > best_gain)
        best_gain = gain, best = {scale, offset};
    };
    attempt(best);
    for (int trial = 0; trial < stretches.count; ++trial) {
      const float spacing = (most_ - floor) / (Levels::kHighest + stretches[trial]);
      attempt({spacing, floor});
      attempt({spacing, most_ - spacing * Levels::kHighest});
    }
    attempt(best);
    return best;
  }

 private:
  static constexpr int kVectors = Size / kLanes;

  // Weighted, over the numbers x and their nearest levels q.
  struct Sums {
    float q;
    float qq;
    float qx;
  };

  template <class Visit>
  void for_levels(Grid grid, Visit visit) const {
    const float per_unit = inverse(grid.scale);
    for (int i = 0; i < kVectors; ++i) visit(Levels::nearest((x_[i] - grid.offset) * per_unit), x_[i], w_[i]);
  }

  Sums sums(Grid grid) const {
    Lanes levels{}, squares{}, products{};
    for_levels(grid, [&](Lanes q, Lanes x, Lanes w) {
      const Lanes weighted = w * q;
      levels += weighted;
      squares += weighted * q;
      products += weighted * x;
    });
    return {total(levels), total(squares), total(products)};
  }

  Lanes x_[kVectors];
  Lanes w_[kVectors];
  float least_;
  float most_;
  float sum_;
  float weight_;
};

}  // namespace turing::grid_fit
