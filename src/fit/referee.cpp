#include "fit/referee.hpp"

#include <algorithm>
#include <cmath>

#include "fit/perplexity.hpp"
#include "fit/speed.hpp"

namespace turing {
namespace {

// A prediction is kept as each logit's gap to the largest, in steps of this part of a nat. Both sides are
// rounded alike, so equal logits have no divergence, and others gain about 2e-8.
constexpr float kStepsInNat = 2048;
constexpr int kGaps = 1 << 16;

void take_gaps(const Scored& scored, std::vector<uint16_t>& gaps) {
  const float top = scored.logits[likeliest(scored)];
  gaps.resize(scored.logits.size());
  std::ranges::transform(scored.logits, gaps.begin(), [top](float logit) {
    const float gap = (top - logit) * kStepsInNat + 0.5F;
    return static_cast<uint16_t>(gap < kGaps - 1 ? gap : kGaps - 1);
  });
}

double packed_kl_divergence(std::span<const uint16_t> from, std::span<const uint16_t> to) {
  static const std::vector<double> weights = [] {
    std::vector<double> table(kGaps);
    for (int gap = 0; gap < kGaps; ++gap) table[gap] = std::exp(-gap / double{kStepsInNat});
    return table;
  }();
  double from_total = 0, to_total = 0, weighted_gap = 0;
  for (size_t token = 0; token < from.size(); ++token) {
    from_total += weights[from[token]];
    to_total += weights[to[token]];
    weighted_gap += weights[from[token]] * (to[token] - from[token]);
  }
  return weighted_gap / kStepsInNat / from_total + std::log(to_total / from_total);
}

// Parts of a sample in which at most `most` tokens count. Each repeats the tokens before its own.
std::vector<Sample> split(const Sample& sample, int64_t most) {
  std::vector<Sample> parts;
  Sample rest = sample;
  rest.skips.resize(rest.tokens.size());
  int64_t counted = 0;
  for (int position = 0; position < std::ssize(sample.tokens); ++position) {
    if (!sample.counts(position) || counted++ < most) continue;
    parts.push_back(rest);
    parts.back().tokens.resize(position);
    std::fill_n(rest.skips.begin(), position, true);
    counted = 1;
  }
  parts.push_back(std::move(rest));
  return parts;
}

}  // namespace

int64_t Sample::count() const {
  int64_t count = 0;
  for (int position = 0; position < std::ssize(tokens); ++position) count += counts(position) ? 1 : 0;
  return count;
}

Referee::Referee(std::span<const Sample> samples, Contender reference, const Options& options)
    : reference_(std::move(reference)), options_(options) {
  const int64_t most = std::max<int64_t>(options.max_bytes / (options.vocabulary * int64_t{2}), 1);
  int64_t room = 0;
  for (const Sample& sample : samples) {
    for (Sample& part : split(sample, most)) {
      const int64_t count = part.count();
      if (count == 0) continue;
      if (count > room) {
        rounds_.emplace_back();
        room = most;
      }
      room -= count;
      rounds_.back().push_back(std::move(part));
    }
  }
  if (rounds_.empty()) fail("there is no token to score");
}

std::vector<Verdict> Referee::judge(std::span<const Contender> contenders,
                                    FunctionRef<void(double)> on_progress) {
  int64_t done = 0, total = 0;
  for (const Round& round : rounds_) {
    for (const Sample& sample : round)
      total += sample.count() * (std::ssize(contenders) + (keeps_all_ ? 0 : 1));
  }
  const auto advance = [&] { on_progress(static_cast<double>(++done) / static_cast<double>(total)); };

  if (!keeps_all_) reference_tally_ = {};
  std::vector<Tally> tallies(contenders.size());
  std::vector<uint16_t> gaps;
  for (const Round& round : rounds_) {
    if (!keeps_all_) {
      gaps_.clear();
      likeliest_.clear();
      play(reference_, round, reference_tally_, [&](int64_t /*row*/, const Scored& scored) {
        take_gaps(scored, gaps_.emplace_back());
        likeliest_.push_back(likeliest(scored));
        ++reference_tally_.agreements;
        advance();
      });
    }
    for (size_t index = 0; index < contenders.size(); ++index) {
      Tally& tally = tallies[index];
      play(contenders[index], round, tally, [&](int64_t row, const Scored& scored) {
        take_gaps(scored, gaps);
        tally.divergence += packed_kl_divergence(gaps_[row], gaps);
        tally.agreements += likeliest_[row] == likeliest(scored) ? 1 : 0;
        advance();
      });
    }
  }
  keeps_all_ = rounds_.size() == 1;

  tallies.insert(tallies.begin(), reference_tally_);
  std::vector<Verdict> verdicts(tallies.size());
  std::ranges::transform(tallies, verdicts.begin(), [](const Tally& tally) {
    const auto tokens = static_cast<double>(tally.tokens);
    return Verdict{tally.tokens, std::exp(tally.surprise / tokens), std::max(tally.divergence / tokens, 0.0),
                   static_cast<double>(tally.agreements) / tokens, tally.tokens_per_second};
  });
  return verdicts;
}

void Referee::play(const Contender& contender, const Round& round, Tally& tally,
                   FunctionRef<void(int64_t, const Scored&)> on_row) const {
  contender.load([&](Engine& engine) {
    int64_t row = 0;
    for (const Sample& sample : round) {
      const bool is_timed = options_.times_decoding && tally.tokens == 0;
      const int context = engine.limits().context;
      const bool goes_on = is_timed && std::ssize(sample.tokens) + kTimedTokens <= context;
      Request request{.prompt = sample.tokens,
                      .sampling = {.temperature = 0},
                      .max_tokens = goes_on ? kTimedTokens : 0,
                      .logprobs = 1,
                      .score_prompt = true,
                      .first_scored = sample.first_decoded,
                      .use_cache = false};
      request.first_decoded = sample.first_decoded;
      if (contender.prepare) contender.prepare(engine, request);
      engine.submit(std::move(request));
      DecodeTimer timer;
      for (int position = sample.first_decoded; !engine.idle();) {
        for (const Event& event : timer.step(engine)) {
          const auto* scored = event.as<Scored>();
          if (scored == nullptr || !sample.counts(position++)) continue;
          ++tally.tokens;
          tally.surprise -= scored->score.logprob;
          on_row(row++, *scored);
        }
      }
      if (goes_on) {
        tally.tokens_per_second = timer.tokens_per_second();
      } else if (is_timed) {
        const int tokens = std::min(kTimedTokens, context / 2);
        tally.tokens_per_second = time_decode(engine, options_.vocabulary, {1, context - tokens, tokens});
      }
    }
  });
}

}  // namespace turing
