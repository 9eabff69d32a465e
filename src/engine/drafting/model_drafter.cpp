#include "engine/drafting/model_drafter.hpp"

#include <algorithm>
#include <array>

#include "models/programs.hpp"

namespace turing {
namespace {

// Two prefixes that collide cost only drafts.
uint64_t fold(uint64_t fingerprint, Token token) {
  const uint64_t mixed = (fingerprint + 1 + static_cast<uint32_t>(token)) * 0x9E3779B97F4A7C15;
  return mixed ^ mixed >> 32;
}

// It needs only tokens, so it follows no step. When asked, it reads whatever its pages lack of the text.
class ModelDrafter final : public ChainDrafter {
 public:
  ModelDrafter(std::unique_ptr<Model> small, Backend& backend, int vocabulary)
      : ChainDrafter(backend, small->info().vocabulary),
        small_(std::move(small)),
        shared_tokens_(std::min(small_->info().vocabulary, vocabulary)) {}

  DrafterKind kind() const override { return DrafterKind::kModel; }

  void reserve(const StepLimits& limits, PageCounts pages) override {
    most_rows_ = std::min(limits.rows, kCatchUpRows);
    small_->reserve_own({most_rows_, 1, 1, std::min(limits.context, small_->info().context)}, pages.full);
  }

  void copy_page(int from, int to) override {
    page(std::max(from, to));
    if (page(from) != Page{}) small_->copy_page(PageKind::kFull, from, to);
    page(to) = page(from);
  }

  std::span<const float> after(const Text& text) override {
    const int root = static_cast<int>(text.tokens.size()) - 1;
    if (root >= small_->info().context) return {};
    int first = 0;
    for (fingerprint_ = std::hash<std::string_view>()(text.scope); first < root; ++first) {
      const uint64_t next = fold(fingerprint_, text.tokens[first]);
      if (held_at(text, first) != next) break;
      fingerprint_ = next;
    }
    const int count = std::min(root + 1 - first, most_rows_);
    return read(text, text.tokens.subspan(first, count), first, first + count > root);
  }

  std::span<const float> after(const Text& text, Token token, int position) override {
    if (position >= small_->info().context) return {};
    return read(text, {&token, 1}, position, true);
  }

 private:
  // For each slot, the fingerprint of the prefix whose last keys and values it holds; 0 for none.
  using Page = std::array<uint64_t, kPageTokens>;

  Page& page(int number) {
    if (number >= std::ssize(pages_)) pages_.resize(number + 1);
    return pages_[number];
  }

  uint64_t& held_at(const Text& text, int position) {
    return page(text.pages[position / kPageTokens])[position % kPageTokens];
  }

  std::span<const float> read(const Text& text, std::span<const Token> tokens, int first, bool predicts) {
    StepPlan pass;
    add_rows(pass, tokens, first, text.pages);
    if (predicts) pass.outputs = {static_cast<int32_t>(tokens.size()) - 1};
    Batch batch = pass.batch();
    batch.program = programs::kSmallModel;
    const Rows logits = small_->forward(batch, {});
    for (int position = first; const Token token : tokens)
      held_at(text, position++) = fingerprint_ = fold(fingerprint_, token);
    return predicts ? download(logits.data, shared_tokens_) : std::span<const float>();
  }

  std::unique_ptr<Model> small_;
  int shared_tokens_;
  int most_rows_ = 0;
  std::vector<Page> pages_;   // by number, as far as any has been used
  uint64_t fingerprint_ = 1;  // of what it read last, with all before that
};

}  // namespace

std::unique_ptr<ChainDrafter> make_model_drafter(std::unique_ptr<Model> small, Backend& backend,
                                                 int vocabulary) {
  return std::make_unique<ModelDrafter>(std::move(small), backend, vocabulary);
}

}  // namespace turing
