#include "server/openai/shown_scores.hpp"

#include <algorithm>
#include <utility>

#include "server/problem.hpp"

namespace turing::server::openai {
namespace {

constexpr int64_t kMaxHeldScores = 1 << 20;  // each takes some 300 bytes as JSON

}  // namespace

ShownScores::ShownScores(std::span<const Request> requests, int copies, int context, bool is_streamed)
    : end_tokens_(requests.front().end_tokens),
      scores_per_token_(is_streamed ? 0 : requests.front().logprobs.value_or(-1) + 1),
      is_open_ended_(!requests.front().max_tokens) {
  for (const Request& request : requests) {
    const int64_t reply = std::min(request.max_tokens.value_or(0), context);
    hold(copies * (reply + (request.score_prompt ? std::ssize(request.prompt) : 0)));
  }
}

const TokenScore* ShownScores::of(const Sampled& sampled) {
  if (!sampled.score || std::ranges::count(end_tokens_, sampled.token) > 0) return nullptr;
  if (is_open_ended_) hold(1);
  return &*sampled.score;
}

void ShownScores::hold(int64_t tokens) {
  held_ += tokens * scores_per_token_;
  if (held_ <= kMaxHeldScores) return;
  throw Problem(
      400,
      fmt::format("logprobs is limited to {} scores in one answer; stream it, or ask for fewer tokens, "
                  "choices or alternatives",
                  kMaxHeldScores),
      "", "logprobs");
}

std::vector<Scored> TextScores::push(const Sampled& sampled, const TokenScore* score) {
  const ReplyParts& parts = sampled.parts;
  if (score != nullptr) waiting_.push_back({sampled.token, *score, {}});
  has_calls_ = has_calls_ || !parts.calls.empty();
  if (parts.text.empty()) {
    if (!parts.empty()) waiting_.clear();
    return {};
  }
  if (!std::exchange(has_text_, true) && may_think_) drop_markup_before(parts.text);
  return std::exchange(waiting_, {});
}

std::vector<Scored> TextScores::finish() {
  if (has_calls_ || (may_think_ && !has_text_)) return {};
  return std::move(waiting_);
}

void TextScores::drop_markup_before(std::string_view text) {
  auto first = waiting_.end();
  for (size_t covered = 0; covered < text.size() && first != waiting_.begin();)
    covered += tokenizer_->bytes((--first)->token).size();
  waiting_.erase(waiting_.begin(), first);
}

}  // namespace turing::server::openai
