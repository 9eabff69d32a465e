#include "engine/drafting/lookup_drafter.hpp"

#include <algorithm>
#include <array>
#include <map>

#include "engine/drafting/proposal.hpp"

namespace turing {
namespace {

constexpr int kLongestMatch = 64;
constexpr float kLeastLookupReach = 0.04F;

// An earlier position, before which some tokens are the same as those before the one to be guessed.
struct Match {
  // How much it counts against matches that go on differently.
  float weight() const { return static_cast<float>(length) * static_cast<float>(length); }

  int position;
  int length;
};

// Chains of positions with the same few tokens before them, latest first. Adding a token and finding the
// matches both take a bounded time, whatever the length.
class SuffixIndex {
 public:
  // `tokens` begin with those of the last call.
  std::vector<Match> matches(std::span<const Token> tokens) {
    const auto end = static_cast<int>(tokens.size());
    std::vector<Match> found;
    for (Chains& chains : chains_) {
      while (std::ssize(chains.earlier) <= end) chains.add(tokens);
      int position = chains.earlier[end];
      for (int tried = 0; position > 0 && tried < kTriedOfEach;
           ++tried, position = chains.earlier[position]) {
        int length = 0;
        while (length < std::min(position, kLongestMatch) &&
               tokens[position - 1 - length] == tokens[end - 1 - length])
          ++length;
        if (length > 0 && std::ranges::count(found, position, &Match::position) == 0)
          found.push_back({position, length});
      }
    }
    std::ranges::sort(found, std::greater(), &Match::position);
    return found;
  }

 private:
  static constexpr int kTriedOfEach = 16;
  static constexpr int kHashBits = 14;

  struct Chains {
    void add(std::span<const Token> tokens) {
      const auto position = static_cast<int>(earlier.size());
      uint32_t hash = 0;
      for (int at = std::max(position - order, 0); at < position; ++at)
        hash = (hash + static_cast<uint32_t>(tokens[at]) + 1) * 0x9e3779b1U;
      earlier.push_back(std::exchange(latest[hash >> (32 - kHashBits)], position));
    }

    int order;
    std::vector<int> latest = std::vector<int>(1 << kHashBits);  // by hash
    std::vector<int> earlier;                                    // by position; 0 ends a chain
  };

  std::array<Chains, 4> chains_{{{1}, {2}, {4}, {12}}};
};

// Matches that go on with one token.
struct Vote {
  Token token;
  float weight = 0;
  int longest = 0;
  std::vector<Match> after;
};

// A match may run into what is drafted, as one with a short period does.
std::vector<Vote> votes_of(const Proposal& proposal, int node, std::span<const Match> matches) {
  const std::vector<int> path = proposal.tree().path_to(node);
  const auto known = static_cast<int>(proposal.tokens.size());
  std::vector<Vote> votes;
  for (const auto& match : matches) {
    const Token token = match.position < known ? proposal.tokens[match.position]
                                               : proposal.tree()[path[match.position - known + 1]].token;
    auto vote = std::ranges::find(votes, token, &Vote::token);
    if (vote == votes.end()) vote = votes.insert(vote, {token});
    vote->weight += match.weight();
    vote->longest = std::max(vote->longest, match.length);
    vote->after.push_back({match.position + 1, match.length + 1});
  }
  std::ranges::stable_sort(votes, std::greater(), &Vote::weight);
  return votes;
}

// That the next token is one that some match offers.
float trust_in(int longest, size_t matches) {
  const float evidence =
      static_cast<float>(longest) - 0.5F + 0.3F * static_cast<float>(std::min<size_t>(matches - 1, 6));
  return evidence / (evidence + 2.2F);
}

void extend(Proposal& proposal, int node, std::span<const Match> matches) {
  const std::vector<Vote> votes = votes_of(proposal, node, matches);
  float total = 0;
  for (const Vote& vote : votes) total += vote.weight;
  std::vector<std::pair<int, const Vote*>> children;
  for (const Vote& vote : std::span(votes).first(std::min<size_t>(votes.size(), proposal.most_children))) {
    const float estimate = trust_in(vote.longest, vote.after.size()) * vote.weight / total;
    if (estimate * proposal.tree()[node].reach < kLeastLookupReach) continue;
    if (const int child = proposal.add(node, vote.token, estimate); child != DraftTree::kNone)
      children.emplace_back(child, &vote);
  }
  for (const auto& [child, vote] : children) extend(proposal, child, vote->after);
}

class LookupDrafter final : public Drafter {
 public:
  DrafterKind kind() const override { return DrafterKind::kLookup; }

  void propose(Proposal& proposal) override {
    extend(proposal, DraftTree::kRoot, indices_[proposal.request].matches(proposal.tokens));
  }

  void forget(RequestId request) override { indices_.erase(request); }

 private:
  std::map<RequestId, SuffixIndex> indices_;
};

}  // namespace

std::unique_ptr<Drafter> make_lookup_drafter() { return std::make_unique<LookupDrafter>(); }

}  // namespace turing
