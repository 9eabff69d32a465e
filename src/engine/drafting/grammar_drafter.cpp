#include "engine/drafting/grammar_drafter.hpp"

#include <algorithm>
#include <bit>
#include <cctype>

#include "engine/drafting/proposal.hpp"

namespace turing {
namespace {

constexpr size_t kMostAllowed = 48;
constexpr size_t kMostSpellings = 4;
constexpr float kSureEstimate = 0.9F;
constexpr float kLeastGrammarReach = 0.3F;

// Empty if there are many.
std::vector<Token> few_allowed(const grammar::TokenMask& mask) {
  std::vector<Token> tokens;
  for (size_t word = 0; word < mask.size(); ++word) {
    for (uint64_t bits = mask[word]; bits != 0; bits &= bits - 1)
      tokens.push_back(static_cast<Token>(word * 64 + std::countr_zero(bits)));
    if (tokens.size() > kMostAllowed) return {};
  }
  return tokens;
}

class GrammarDrafter final : public Drafter {
 public:
  explicit GrammarDrafter(const Tokenizer& tokenizer) : tokenizer_(tokenizer) {}

  DrafterKind kind() const override { return DrafterKind::kGrammar; }

  void propose(Proposal& proposal) override {
    if (proposal.reply.mask().valid()) extend(proposal, DraftTree::kRoot, proposal.reply.mask());
  }

 private:
  void extend(Proposal& proposal, int node, const Mask& mask) const {
    const MaskWorkers::Place* place = await_place(mask, proposal.deadline);
    if (place == nullptr) return;
    const std::vector<Token> tokens = likely_among(few_allowed(*place->allowed));
    if (tokens.size() > kMostSpellings) return;
    for (const Token token : tokens) {
      const int child = proposal.add(node, token, kSureEstimate / static_cast<float>(tokens.size()));
      if (child != DraftTree::kNone && proposal.tree()[child].reach >= kLeastGrammarReach)
        extend(proposal, child, proposal.reply.mask_after(*place, token));
    }
  }

  // A model spells a word with its longest token. It may end punctuation sooner, for a space to follow.
  std::vector<Token> likely_among(const std::vector<Token>& allowed) const {
    std::vector<Token> likely;
    for (const Token token : allowed) {
      const std::string_view text = tokenizer_.bytes(token);
      const bool is_punctuation =
          text.size() > 1 && std::ispunct(static_cast<unsigned char>(text.back())) != 0;
      const auto goes_further = [&](Token other) {
        const std::string_view longer = tokenizer_.bytes(other);
        return longer.size() > text.size() && longer.starts_with(text);
      };
      if (is_punctuation || std::ranges::none_of(allowed, goes_further)) likely.push_back(token);
    }
    std::ranges::stable_sort(likely, {}, [&](Token token) { return tokenizer_.bytes(token).size(); });
    return likely;
  }

  const Tokenizer& tokenizer_;
};

}  // namespace

std::unique_ptr<Drafter> make_grammar_drafter(const Tokenizer& tokenizer) {
  return std::make_unique<GrammarDrafter>(tokenizer);
}

}  // namespace turing
