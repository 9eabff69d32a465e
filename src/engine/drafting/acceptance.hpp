#pragma once

#include <array>

namespace turing {

// How often one drafter has lately been right, by how sure it was. It learns from every token that was
// offered, checked or not, since the reply shows anyway what was right.
class Acceptance {
 public:
  // A request's starts from the `wider` one of all requests, and teaches that too.
  explicit Acceptance(Acceptance* wider = nullptr) : wider_(wider) {}

  // The chance of a token for which the drafter gives this `estimate`.
  float chance(float estimate) const;
  // Of the likeliest token after a right one, before anything is known of it.
  float typical() const { return kFirstTypical + surplus(kLikeliest); }

  void observe(float estimate, bool was_right, bool was_likeliest);

 private:
  static constexpr float kFirstTypical = 0.7F;  // high, so that a new drafter is tried
  static constexpr std::array kEdges{0.05F, 0.1F, 0.2F, 0.3F, 0.45F, 0.6F, 0.75F, 0.88F};
  static constexpr int kLikeliest = kEdges.size() + 1;

  // Older trials count for less.
  struct Tally {
    float trials = 0;
    float surplus = 0;  // of hits over estimates
  };

  static int tally_of(float estimate);
  // For each trial.
  float surplus(int tally) const;
  void count(int tally, float surplus);

  Acceptance* wider_;
  std::array<Tally, kLikeliest + 1> tallies_{};
};

}  // namespace turing
