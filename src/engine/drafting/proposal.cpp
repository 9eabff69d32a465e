#include "engine/drafting/proposal.hpp"

#include <algorithm>
#include <cmath>

#include "base/error.hpp"
#include "compute/sampling/race.hpp"

namespace turing {
namespace {

constexpr int kMostNodes = 64;
// Luck seldom lifts a token from further down.
constexpr int kLuckyTokens = 24;
constexpr float kLeastEstimate = 0.01F;

// A sure drafter goes deep, and an unsure one wide.
struct Gate {
  float entropy;  // below this many nats
  int depth;
  int children;
};
constexpr Gate kGates[] = {{0.6F, 8, 2}, {1.8F, 4, 3}, {race::kInfinity, 1, 4}};

// What the draw with this key adds to a token's logit, at a temperature of 1.
float gumbel_noise(Token token, uint64_t key) {
  const double luck = race::luck(static_cast<float>(race::lot(static_cast<uint32_t>(token), key)));
  return static_cast<float>(-std::log(-std::log1p(0x1p-53 * luck - luck)));
}

}  // namespace

Proposal::Proposal(const Inquiry& inquiry, const Acceptance& acceptance, float price)
    : Inquiry(inquiry), acceptance_(acceptance), price_(price), deepest_{inquiry.depth} {}

int Proposal::add(int parent, Token token, float estimate) {
  if (tree_[parent].depth >= depth || tree_.size() == kMostNodes || token < 0 || token >= vocabulary ||
      reply.is_end_token(token) || tree_.child(parent, token) != DraftTree::kNone)
    return DraftTree::kNone;
  estimates_.push_back(estimate);
  deepest_.push_back(depth);
  return tree_.add(parent, token, acceptance_.chance(estimate));
}

void Proposal::add_likeliest(int parent, std::span<const float> logits, std::span<const Token> tokens) {
  ++extensions_;
  const int deepest = std::exchange(deepest_[parent], 0);
  try {
    scratch.assign(logits);
  } catch (const Error&) {
    return;
  }
  const auto [mass, entropy] = scratch.spread();
  const Gate gate = gates_by_entropy
                        ? *std::ranges::upper_bound(kGates, std::end(kGates) - 1, entropy, {}, &Gate::entropy)
                        : Gate{0, depth, most_children};
  const int children = std::min(gate.children, most_children);

  // The model's logits are taken to differ from these by noise of their own, so the token with the best luck
  // is only the likeliest.
  const Draw draw = reply.sampler().draw_at(static_cast<int>(this->tokens.size()) + tree_[parent].depth);
  const float temperature = std::min(draw.filters.temperature, 2.0F);
  std::vector<std::pair<float, Token>> guesses;
  float rest = mass, total = 0;
  for (const Token index : scratch.likeliest(temperature > 0 ? kLuckyTokens : children)) {
    const Token token = tokens.empty() ? index : tokens[index];
    const float gap = scratch[index] - scratch.max();
    guesses.emplace_back(std::exp(gap + temperature * gumbel_noise(token, draw.key)), token);
    rest -= std::exp(gap);
    total += guesses.back().first;
  }
  total += std::max(rest, 0.0F) * (1 + temperature);
  std::ranges::sort(guesses, std::greater());
  for (const auto& [weight, token] : std::span(guesses).first(std::min<size_t>(children, guesses.size()))) {
    if (!(weight >= kLeastEstimate * total)) break;
    if (const int node = add(parent, token, weight / total); node != DraftTree::kNone)
      deepest_[node] = std::min(deepest, tree_[parent].depth + gate.depth);
  }
}

bool Proposal::is_worth_extending(int node) const {
  return tree_[node].depth < deepest_[node] && tree_.size() < kMostNodes &&
         extensions_ < reply.draft_tokens() && tree_[node].reach * acceptance_.typical() >= price_;
}

int Proposal::next_to_extend() const {
  int best = DraftTree::kNone;
  for (int node = 1; node < tree_.size(); ++node) {
    if (is_worth_extending(node) && (best == DraftTree::kNone || tree_[node].reach > tree_[best].reach))
      best = node;
  }
  return best;
}

int Proposal::next_in_chain(int parent) const {
  for (int node = parent + 1; node < tree_.size(); ++node) {
    if (tree_[node].parent == parent) return is_worth_extending(node) ? node : DraftTree::kNone;
  }
  return DraftTree::kNone;
}

}  // namespace turing
