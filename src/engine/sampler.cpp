#include "engine/sampler.hpp"

#include <cmath>
#include <random>
#include <utility>

namespace turing {
namespace {

// SplitMix64's output function: neighbouring inputs give unrelated results.
uint64_t scramble(uint64_t bits) {
  bits += 0x9e3779b97f4a7c15;
  bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9;
  bits = (bits ^ bits >> 27) * 0x94d049bb133111eb;
  return bits ^ bits >> 31;
}

uint64_t random_seed() {
  std::random_device device;
  return std::uniform_int_distribution<uint64_t>()(device);
}

}  // namespace

Sampler::Sampler(Sampling options, std::span<const Token> prompt)
    : options_(std::move(options)), seed_(options_.seed ? *options_.seed : random_seed()) {
  for (const auto& [token, bias] : options_.logit_bias) {
    const size_t index = counts_of(static_cast<Token>(token)).adjustment;
    adjustments_[index].bias = bias;
  }
  for (const Token token : prompt) enter_window(token);
}

Draw Sampler::draw_at(int position) const {
  return {.adjustments = adjustments_,
          .filters = {options_.temperature, options_.top_k, options_.top_p, std::log(options_.min_p)},
          .key = scramble(scramble(seed_) + position)};
}

void Sampler::accept(Token token) {
  if (options_.presence_penalty != 0 || options_.frequency_penalty != 0) count(token, 1, 0);
  enter_window(token);
}

Sampler::Counts& Sampler::counts_of(Token token) {
  const auto [entry, is_new] = seen_.try_emplace(token, Counts{adjustments_.size()});
  if (is_new) adjustments_.push_back({token});
  return entry->second;
}

void Sampler::count(Token token, int in_reply, int in_window) {
  Counts& counts = counts_of(token);
  counts.in_reply += in_reply;
  counts.in_window += in_window;
  Adjustment& adjustment = adjustments_[counts.adjustment];
  adjustment.repetition = counts.in_window > 0 ? options_.repetition_penalty : 1;
  if (counts.in_reply == 0) return;
  adjustment.penalty =
      options_.presence_penalty + options_.frequency_penalty * static_cast<float>(counts.in_reply);
}

void Sampler::enter_window(Token token) {
  if (options_.repetition_penalty == 1) return;
  count(token, 0, 1);
  if (!options_.repetition_window) return;
  window_.push_back(token);
  if (std::ssize(window_) <= *options_.repetition_window) return;
  count(window_.front(), 0, -1);
  window_.pop_front();
}

Scorer::Scorer(std::span<const float> row, const Logits& logits, int alternatives)
    : row_(row),
      log_total_(logits.max() + std::log(logits.mass(-INFINITY, 1))),
      likeliest_(logits.likeliest(alternatives)) {}

TokenScore Scorer::score(Token token) const {
  TokenScore score{logprob(token), {}};
  for (const Token other : likeliest_) score.likeliest.push_back({other, logprob(other)});
  return score;
}

}  // namespace turing
