#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <vector>

#include "fit/answers.hpp"

namespace turing {

// Tokens to be scored.
struct Sample {
  std::vector<Token> tokens;
  int first_decoded = 1;    // those before it are read as a prompt is, and the rest as decoding computes them
  std::vector<bool> skips;  // by position: of the rest, those that do not count; may be shorter, or empty

  bool counts(int position) const {
    return position >= first_decoded && (position >= std::ssize(skips) || !skips[position]);
  }
  int64_t count() const;
};

// A way to run a model.
struct Contender {
  // Loads it, for as long as `use` takes.
  std::function<void(FunctionRef<void(Engine&)> use)> load;
  Prepare prepare;
};

// Means over the tokens that count.
struct Verdict {
  int64_t tokens = 0;
  double perplexity = 0;
  double kl_divergence = 0;   // KL(reference || contender), in nats
  double top1_agreement = 0;  // the share of positions where both find the same token likeliest
  double tokens_per_second = 0;
};

// Holds contenders against one reference, with only one model loaded at a time. It keeps the reference's
// predictions, so that runs once for all of them, and once for all calls if they fit in `max_bytes`. If not,
// the samples are judged in rounds that do.
class Referee {
 public:
  // The engines need this much context beyond the longest sample, or decoding is timed in a pass of its own.
  static constexpr int kTimedTokens = 48;

  struct Options {
    int vocabulary;
    int64_t max_bytes;
    bool times_decoding = false;  // of one sequence, at the end of the first sample
  };

  Referee(std::span<const Sample> samples, Contender reference, const Options& options);

  // The reference's verdict, and then one for each contender.
  std::vector<Verdict> judge(std::span<const Contender> contenders, FunctionRef<void(double)> on_progress);

 private:
  struct Tally {
    int64_t tokens = 0;
    double surprise = 0;
    double divergence = 0;
    int64_t agreements = 0;
    double tokens_per_second = 0;
  };
  using Round = std::vector<Sample>;

  void play(const Contender& contender, const Round& round, Tally& tally,
            FunctionRef<void(int64_t row, const Scored&)> on_row) const;

  Contender reference_;
  Options options_;
  std::vector<Round> rounds_;
  Tally reference_tally_;
  std::vector<std::vector<uint16_t>> gaps_;  // the reference's, for each token that counts in a round
  std::vector<Token> likeliest_;             // likewise
  bool keeps_all_ = false;
};

}  // namespace turing
