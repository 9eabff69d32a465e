#include "fit/chats.hpp"

#include <algorithm>
#include <deque>
#include <optional>

#include "fit/answers.hpp"
#include "fit/drafter/dice.hpp"

namespace turing {
namespace {

constexpr int kLeastReply = 16;
constexpr int kMostMisfits = 16;  // exchanges in a row that are too long, before a chat counts as full

class Chat {
 public:
  void add(Messages exchange) { exchanges_.emplace_back(exchange.begin(), exchange.end()); }

  // Absent when it is over.
  std::optional<Request> ask(const ChatPlan& plan) {
    for (int misfits = 0; !exchanges_.empty() && misfits < kMostMisfits; ++misfits) {
      std::deque<std::string>& exchange = exchanges_.front();
      turns_.push_back(std::move(exchange.front()));
      exchange.pop_front();
      Request request = plan.prompt(turns_);
      const int room = plan.context - static_cast<int>(request.prompt.size());
      if (exchange.empty() || room < kLeastReply) exchanges_.pop_front();
      if (room >= kLeastReply) {
        request.sampling = {.temperature = 0};
        request.max_tokens = std::min(room, plan.reply_tokens);
        request.lane = Lane::kBatch;
        return request;
      }
      turns_.pop_back();
    }
    exchanges_.clear();
    return std::nullopt;
  }

  // An earlier reply still counts for as far as the template has written it as the model did.
  void hear(const Request& request, const Answer& answer) {
    turns_.push_back(answer.text);
    const auto prompt = std::ssize(request.prompt);
    const auto kept = std::ranges::mismatch(sample_.tokens, request.prompt).in2 - request.prompt.begin();
    sample_.tokens = request.prompt;
    sample_.tokens.insert(sample_.tokens.end(), answer.tokens.begin(), answer.tokens.end());
    sample_.skips.resize(kept);
    sample_.skips.resize(prompt, true);
    sample_.skips.resize(sample_.tokens.size(), false);
    sample_.first_decoded = static_cast<int>(std::find(sample_.skips.begin(), sample_.skips.end(), false) -
                                             sample_.skips.begin());
  }

  const Sample& sample() const { return sample_; }

 private:
  std::deque<std::deque<std::string>> exchanges_;
  std::vector<std::string> turns_;
  Sample sample_;
};

}  // namespace

std::vector<Sample> hold_chats(Engine& engine, std::vector<Messages> exchanges, const ChatPlan& plan,
                               FunctionRef<void(double)> on_progress) {
  drafter::Dice(0).shuffle(exchanges);
  std::vector<Chat> chats(std::min<size_t>(plan.chats, exchanges.size()));
  for (size_t index = 0; index < exchanges.size(); ++index)
    chats[index % chats.size()].add(std::move(exchanges[index]));

  for (;;) {
    std::vector<Request> requests;
    std::vector<Chat*> asking;
    double held = 0;
    for (Chat& chat : chats) {
      std::optional<Request> request = chat.ask(plan);
      held += request ? static_cast<double>(request->prompt.size()) / plan.context : 1;
      if (!request) continue;
      requests.push_back(std::move(*request));
      asking.push_back(&chat);
    }
    on_progress(held / static_cast<double>(chats.size()));
    if (requests.empty()) break;
    DecodeTimer unread;
    const std::vector<Answer> answers =
        answer_all(engine, requests, engine.limits().sequences, {}, unread, [](int) {});
    for (size_t index = 0; index < asking.size(); ++index)
      asking[index]->hear(requests[index], answers[index]);
  }

  std::vector<Sample> samples;
  for (const Chat& chat : chats) {
    if (chat.sample().count() > 0) samples.push_back(chat.sample());
  }
  if (samples.empty()) fail("no prompt leaves room for a reply in a context of {} tokens", plan.context);
  return samples;
}

}  // namespace turing
