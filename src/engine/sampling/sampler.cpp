#include "engine/sampling/sampler.hpp"

#include <algorithm>
#include <cmath>
#include <limits>
#include <random>
#include <utility>

namespace turing {
namespace {

constexpr float kInfinity = std::numeric_limits<float>::infinity();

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
  if (options_.repetition_penalty == 1) return;
  for (const Token token : prompt) enter_window(token);
}

Token Sampler::sample(Logits& logits, int position, std::span<const Token> banned) {
  if (!options_.logit_bias.empty() || !seen_.empty() || !banned.empty()) {
    logits.edit([&](std::span<float> row) {
      adjust(row);
      for (const Token token : banned) {
        if (token >= 0 && token < logits.size()) row[token] = -kInfinity;
      }
    });
  }
  const Token token =
      options_.temperature == 0 ? logits.likeliest() : draw(logits, scramble(scramble(seed_) + position));
  if (penalises()) {
    ++seen_[token].in_reply;
    enter_window(token);
  }
  return token;
}

void Sampler::enter_window(Token token) {
  ++seen_[token].in_window;
  if (!options_.repetition_window) return;
  window_.push_back(token);
  if (std::ssize(window_) <= *options_.repetition_window) return;
  --seen_[window_.front()].in_window;
  window_.pop_front();
}

bool Sampler::penalises() const {
  return options_.repetition_penalty != 1 || options_.presence_penalty != 0 ||
         options_.frequency_penalty != 0;
}

void Sampler::adjust(std::span<float> logits) const {
  for (const auto& [token, bias] : options_.logit_bias) logits[token] += bias;
  for (const auto& [token, counts] : seen_) {
    float& logit = logits[token];
    if (counts.in_window > 0) {
      logit = logit > 0 ? logit / options_.repetition_penalty : logit * options_.repetition_penalty;
    }
    if (counts.in_reply > 0) {
      logit -= options_.presence_penalty + options_.frequency_penalty * static_cast<float>(counts.in_reply);
    }
  }
}

// Every filter keeps the logits above some floor. Top-p's floor is never looked for: a token that is drawn
// from below it raises the floor past itself, and the draw is repeated with the same luck.
Token Sampler::draw(const Logits& logits, uint64_t key) const {
  const float temperature = options_.temperature;
  float floor = options_.top_k > 0 ? logits.floor_of_top(options_.top_k) : -kInfinity;
  const double nucleus = options_.top_p < 1 ? options_.top_p * logits.mass(floor, temperature) : 0;
  floor = std::max(floor, logits.max() + temperature * std::log(options_.min_p));
  while (true) {
    const Token token = logits.draw(floor, temperature, key);
    if (options_.top_p == 1 || logits[token] == logits.max()) return token;
    floor = std::nextafter(logits[token], kInfinity);
    if (logits.mass(floor, temperature) < nucleus) return token;
  }
}

Scorer::Scorer(std::span<const float> row, const Logits& logits, int alternatives)
    : row_(row),
      log_total_(logits.max() + std::log(logits.mass(-kInfinity, 1))),
      likeliest_(logits.likeliest(alternatives)) {}

TokenScore Scorer::score(Token token) const {
  TokenScore score{logprob(token), {}};
  for (const Token other : likeliest_) score.likeliest.push_back({other, logprob(other)});
  return score;
}

}  // namespace turing
