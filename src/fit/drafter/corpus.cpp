#include "fit/drafter/corpus.hpp"

#include <algorithm>
#include <cmath>
#include <map>

#include "fit/drafter/seeds.hpp"

namespace turing::drafter {
namespace {

constexpr float kTemperature = 0.8F;
constexpr float kMinP = 0.03F;
constexpr int kLoopTokens = 20;    // a reply that says so many again is taken to loop
constexpr int kQuotedTokens = 64;  // of a reply that the next prompt quotes
constexpr int kLeastCharge = 16;   // for a reply, so that a model that ends at once is not asked for ever
constexpr uint64_t kHeldOutSeeds = uint64_t{1} << 32;

using Passages = std::map<RequestId, Passage>;

// Drafts nothing, but is shown the hidden states as any drafter is.
class Recorder final : public Drafter {
 public:
  Recorder(const Author& author, Passages& passages)
      : author_(author), passages_(passages), row_(author.model.info().width) {}

  DrafterKind kind() const override { return DrafterKind::kBlock; }
  void propose(Proposal& /*proposal*/) override {}

  void follow(std::span<const Progress> step) override {
    for (const Progress& progress : step) {
      Passage& passage = passages_.at(progress.request);
      const ptrdiff_t index = progress.first_position + std::ssize(progress.rows) - passage.prompt_size;
      if (progress.output < 0 || index < 0) continue;
      author_.backend.download(row_, author_.model.hidden().row(progress.output));
      double squares = 1e-20;
      for (const float value : row_) squares += double{value} * value;
      const auto scale = static_cast<float>(std::sqrt(row_.size() / squares));
      passage.hidden.resize(std::max(passage.hidden.size(), (index + 1) * row_.size()));
      for (size_t i = 0; i < row_.size(); ++i)
        passage.hidden[index * row_.size() + i] = to_half(row_[i] * scale);
    }
  }

 private:
  const Author& author_;
  Passages& passages_;
  std::vector<float> row_;
};

bool ends_in_loop(const Passage& passage) {
  const auto reply = std::span(passage.tokens).subspan(passage.prompt_size);
  return reply.size() > kLoopTokens &&
         !std::ranges::search(reply.first(reply.size() - 1), reply.last(kLoopTokens)).empty();
}

// A reply that was cut short would teach the model to stop in mid-sentence.
std::string whole_sentences(std::string text) {
  if (const size_t end = text.find_last_of(".?!\n"); end != std::string::npos) text.resize(end + 1);
  return text;
}

// Asks until its tokens are spent.
class Script {
 public:
  Script(int number, bool is_held_out)
      : dice_(number + (is_held_out ? kHeldOutSeeds : 0)), is_held_out_(is_held_out) {}

  bool is_over() const { return left_ <= 0; }
  bool is_held_out() const { return is_held_out_; }
  std::vector<Passage>& passages() { return passages_; }

  Request ask(const Author& author) {
    add_turn(author.chats);
    const Request prompted = author.prompt(turns_, may_think_);
    Request request{
        .prompt = prompted.prompt,
        .sampling = {.temperature = is_held_out_ ? 0 : kTemperature, .min_p = kMinP, .seed = dice_.bits()},
        .end_tokens = prompted.end_tokens,
        .form = prompted.form,
        .new_text = prompted.new_text,
        .logprobs = std::tuple_size_v<Prediction>,
        .lane = Lane::kBatch};
    if (const ptrdiff_t excess = std::ssize(request.prompt) - author.limits.context * 3 / 4; excess > 0)
      request.prompt.erase(request.prompt.begin(), request.prompt.begin() + excess);
    const bool is_quoted = !messages_.empty() && messages_.front().find(kLastReply) != std::string::npos;
    request.max_tokens = std::min({left_, is_quoted ? kQuotedTokens : 128 + dice_.below(160),
                                   author.limits.context - static_cast<int>(request.prompt.size())});
    return request;
  }

  void hear(const std::string& text) { reply_ += text; }

  void take(Passage passage, int width) {
    left_ -= std::max(passage.reply_size(), kLeastCharge);
    const int size = passage.reply_size() - (ends_in_loop(passage) ? kLoopTokens : 0);
    passage.tokens.resize(passage.prompt_size + size);
    passage.predictions.resize(size);
    passage.hidden.resize(static_cast<size_t>(size) * width);
    passage.hidden.shrink_to_fit();
    if (size > 1) passages_.push_back(std::move(passage));
  }

 private:
  void add_turn(bool chats) {
    std::string reply = whole_sentences(std::exchange(reply_, ""));
    if (!chats) {
      turns_ = {draw_opening(dice_)};
      return;
    }
    if (messages_.empty() || reply.empty()) {
      messages_ = draw_messages(dice_);
      may_think_ = dice_.below(3) == 0;
      turns_.clear();
    }
    std::string message = std::move(messages_.front());
    messages_.erase(messages_.begin());
    if (const size_t mark = message.find(kLastReply); mark != std::string::npos) {
      message.replace(mark, kLastReply.size(), reply);
      turns_.clear();
    }
    if (!turns_.empty()) turns_.push_back(std::move(reply));
    turns_.push_back(std::move(message));
  }

  Dice dice_;
  bool is_held_out_;
  int left_ = kScriptTokens;
  std::vector<std::string> messages_;  // that are still to be sent
  std::vector<std::string> turns_;
  std::string reply_;
  bool may_think_ = false;
  std::vector<Passage> passages_;
};

Speculation recording(const Author& author, Passages& passages) {
  Speculation speculation{{.looks_up = false, .follows_grammar = false}};
  speculation.drafters.push_back(std::make_unique<Recorder>(author, passages));
  return speculation;
}

class Writer {
 public:
  explicit Writer(const Author& author)
      : author_(author),
        engine_(author.model, author.backend, author.tokenizer, author.limits, author.pages,
                author.scheduling, steady_seconds, recording(author, passages_)) {
    if (author.shared) engine_.share_memory(*author.shared);
  }

  void perform(std::span<Script> scripts, FunctionRef<void(double)> on_progress) {
    for (size_t started = 0; started < scripts.size() || !engine_.idle();) {
      while (started < scripts.size() && std::ssize(asked_) < author_.limits.sequences)
        ask(scripts[started++]);
      for (const Event& event : engine_.step()) handle(event);
      on_progress(
          std::min(1.0, static_cast<double>(tokens_) / static_cast<double>(scripts.size() * kScriptTokens)));
    }
  }

 private:
  void ask(Script& script) {
    const Request request = script.ask(author_);
    const RequestId id = engine_.submit(request);
    passages_[id] = {request.prompt, static_cast<int>(request.prompt.size())};
    asked_[id] = &script;
  }

  void handle(const Event& event) {
    if (const auto* failed = event.as<Failed>())
      fail("the model could not write its text: {}", failed->message);
    Script& script = *asked_.at(event.request);
    Passage& passage = passages_.at(event.request);
    if (const auto* sampled = event.as<Sampled>()) {
      ++tokens_;
      script.hear(sampled->parts.text);
      passage.tokens.push_back(sampled->token);
      Prediction& prediction = passage.predictions.emplace_back();
      std::ranges::transform(sampled->score->likeliest, prediction.begin(), [](auto other) {
        return Likely{other.token, std::exp(other.logprob)};
      });
      if (ends_in_loop(passage)) engine_.cancel(event.request);
    } else if (event.as<Finished>() != nullptr) {
      script.take(std::move(passage), author_.model.info().width);
      passages_.erase(event.request);
      asked_.erase(event.request);
      if (!script.is_over()) ask(script);
    }
  }

  const Author& author_;
  Passages passages_;
  std::map<RequestId, Script*> asked_;
  Engine engine_;
  int64_t tokens_ = 0;
};

}  // namespace

Corpus write_corpus(const Author& author, CorpusSize size, FunctionRef<void(double share_done)> on_progress) {
  std::vector<Script> scripts;
  scripts.reserve(size.scripts());
  for (int number = 0; number < size.held_out_scripts; ++number) scripts.emplace_back(number, true);
  for (int number = 0; number < size.training_scripts; ++number) scripts.emplace_back(number, false);
  Writer(author).perform(scripts, on_progress);

  Corpus corpus;
  for (Script& script : scripts)
    std::ranges::move(script.passages(),
                      std::back_inserter(script.is_held_out() ? corpus.held_out : corpus.training));
  if (corpus.training.empty() || corpus.held_out.empty())
    fail("the model ends or repeats every reply at once, so there is no text to fit on");
  return corpus;
}

}  // namespace turing::drafter
