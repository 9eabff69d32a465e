#pragma once

#include <algorithm>
#include <functional>
#include <map>
#include <numeric>
#include <string>
#include <utility>
#include <vector>

#include "base/error.hpp"
#include "compute/reference/reference_backend.hpp"
#include "engine/engine.hpp"

namespace turing {

// Tokens 0 to 255 are bytes, and the rest are words.
class FakeTokenizer final : public Tokenizer {
 public:
  static constexpr int kSize = 300;

  FakeTokenizer() {
    for (int byte = 0; byte < 256; ++byte) pieces_.emplace_back(1, static_cast<char>(byte));
  }

  Token add(const std::string& word) {
    pieces_.push_back(word);
    return static_cast<Token>(pieces_.size()) - 1;
  }

  std::vector<Token> encode(const MarkedText& text) const override { return encode_prompt(text.text); }
  std::vector<Token> encode_prompt(std::string_view text) const override {
    std::vector<Token> tokens;
    for (const unsigned char byte : text) tokens.push_back(byte);
    return tokens;
  }
  int size() const override { return kSize; }
  std::string_view bytes(Token token) const override {
    return token < std::ssize(pieces_) ? std::string_view(pieces_[token]) : "";
  }
  bool is_control(Token /*token*/) const override { return false; }
  bool adds_leading_space() const override { return true; }

 private:
  std::vector<std::string> pieces_;
};

// Makes each pixel a token of one number, from its first byte and its place. A tile takes as long as 1,280
// rows.
class FakeEncoder final : public ImageEncoder {
 public:
  static constexpr int64_t kMultiplications = 1280 * 12000;
  static constexpr double kSeconds = 20;

  explicit FakeEncoder(double& now) : now_(now) {}

  void begin(const Bitmap& tile) override {
    tile_ = &tile;
    left_ = kMultiplications;
  }
  int64_t advance(int64_t multiplications) override {
    const int64_t made = std::min(multiplications, left_);
    left_ -= made;
    now_ += kSeconds * static_cast<double>(made) / kMultiplications;
    return made;
  }
  bool done() const override { return left_ == 0; }
  std::vector<float> take() override {
    std::vector<float> tokens(tile_->rgb.size() / 3);
    std::iota(tokens.begin(), tokens.end(), 1000.0F * static_cast<float>(1 + tile_->rgb[0]));
    return tokens;
  }

 private:
  double& now_;
  const Bitmap* tile_ = nullptr;
  int64_t left_ = 0;
};

// Caches tokens where a real model caches keys and values, and reads them back through the page tables,
// so a wrong slot, page or position changes its logits. So does a recurrent state, if it is given slots, that
// has seen other tokens than those.
class FakeModel final : public Model {
 public:
  // Fills the zeroed logits that follow `history`.
  using Predict = std::function<void(std::span<const Token> history, std::span<float> logits)>;

  explicit FakeModel(Task task = Task::kGenerate, std::optional<VisionInfo> vision = {}) {
    info_.task = task;
    info_.vision = std::move(vision);
    info_.output_width = task == Task::kGenerate ? info_.vocabulary : 1;
  }

  const ModelInfo& info() const override { return info_; }
  void reserve(const StepLimits& /*limits*/, PageCounts pages) override {
    cache_.assign(pages.full * kPageTokens, -1);
    states_.assign(pages.states, {-1});
    info_.takes_grafts = pages.states == 0;
  }

  void copy_page(PageKind kind, int from, int to) override {
    if (kind == PageKind::kState) {
      states_.at(to) = states_.at(from);
      return;
    }
    std::copy_n(&cache_.at(from * kPageTokens), kPageTokens, &cache_.at(to * kPageTokens));
  }

  void for_each_paged(PageKind /*kind*/, FunctionRef<void(Paged&)> /*visit*/) override {}

  Rows hidden() const override { return {}; }

  void settle(const Batch& batch, int first_row) override {
    std::vector<Token>& state = states_.at(batch.states[0]);
    invariant(is_tentative_, "only a tentative step is settled");
    if (batch.positions[0] == 0) state.clear();
    std::copy_n(&step_tokens.at(first_row), batch.rows(), std::back_inserter(state));
  }

  ImageEncoder* image_encoder() override { return &encoder_; }

  Rows forward(const Batch& batch, std::span<const ImageRows> images) override {
    step_rows.push_back(batch.rows());
    second_text_rows += std::reduce(batch.segments.begin(), batch.segments.end());
    now += seconds(batch);
    for (int row = 0; row < batch.rows(); ++row) cache_.at(batch.slots[row]) = batch.tokens[row];
    for (const ImageRows& image : images) {
      for (int i = 0; i < image.count; ++i)
        cache_.at(batch.slots[image.first_row + i]) = static_cast<Token>(image.values[i]);
    }
    for (const auto [from, to, count] : batch.grafts) std::copy_n(&cache_.at(from), count, &cache_.at(to));
    step_tokens.assign(batch.tokens.begin(), batch.tokens.end());
    is_tentative_ = batch.is_tentative;
    grafts += static_cast<int>(batch.grafts.size());
    if (!states_.empty()) recur(batch);
    logits_.assign(batch.outputs.size() * info_.output_width, 0);
    const Rows logits{logits_.data(), static_cast<int>(batch.outputs.size()), info_.output_width};
    auto sequence = batch.sequences.begin();
    for (int output = 0; output < logits.count; ++output) {
      const int row = batch.outputs[output];
      while (row >= sequence->first_row + sequence->row_count) ++sequence;
      std::vector<Token> history;
      for (int position = 0; position <= batch.positions[row]; ++position) {
        const int page = batch.pages[sequence->first_page + position / kPageTokens];
        history.push_back(cache_.at(page * kPageTokens + position % kPageTokens));
      }
      if (!states_.empty()) {
        std::vector<Token> seen = states_[batch.states[sequence - batch.sequences.begin()]];
        seen.resize(seen.size() - (sequence->first_row + sequence->row_count - 1 - row));
        if (seen != history) history.push_back(-1);
      }
      predict(history, {logits.row(output), static_cast<size_t>(logits.width)});
    }
    return logits;
  }

  // Logits in [0, 4) that depend on every token of the history.
  static void babble(std::span<const Token> history, std::span<float> logits) {
    uint64_t state = 0;
    const auto stir = [&](uint64_t value) { return state = (state + value) * 6364136223846793005U + 1; };
    for (const Token token : history) stir(token);
    for (float& logit : logits) logit = static_cast<float>(stir(0) >> 40) * 0x1p-22F;
  }

  int rows() const { return std::reduce(step_rows.begin(), step_rows.end()); }

  Predict predict = babble;
  std::function<double(const Batch&)> seconds = [](const Batch& batch) { return 1 + batch.rows() / 64.0; };
  double now = 0;  // the clock, which only steps advance
  std::vector<int> step_rows;
  std::vector<Token> step_tokens;  // of the latest
  int grafts = 0;
  int second_text_rows = 0;

 private:
  void recur(const Batch& batch) {
    invariant(batch.states.size() == batch.sequences.size(), "each sequence has a slot");
    for (size_t index = 0; index < batch.states.size(); ++index) {
      const auto [first_row, row_count, first_page] = batch.sequences[index];
      std::vector<Token>& state = states_.at(batch.states[index]);
      if (batch.positions[first_row] == 0) state.clear();
      for (const int32_t slot : batch.slots.subspan(first_row, row_count)) state.push_back(cache_[slot]);
    }
  }

  ModelInfo info_{.vocabulary = FakeTokenizer::kSize,
                  .layers = 1,
                  .width = 1,
                  .query_heads = 1,
                  .head_width = 1,
                  .prefill_weights = 12000};
  FakeEncoder encoder_{now};
  std::vector<Token> cache_;
  std::vector<std::vector<Token>> states_;
  bool is_tentative_ = false;
  std::vector<float> logits_;
};

// All that one request's events said.
struct Outcome {
  bool over() const { return finished || !failure.empty(); }

  void hear(const Event& event) {
    invariant(!over(), "no event follows a request's last");
    if (const auto* scored = event.as<Scored>()) logprobs.push_back(scored->score.logprob);
    if (const auto* row = event.as<Pooled>()) pooled = row->values;
    if (const auto* last = event.as<Finished>()) finished = *last;
    if (const auto* failed = event.as<Failed>()) {
      failure = failed->message;
      shed = failed->shed;
    }
    if (const auto* sampled = event.as<Sampled>()) {
      tokens.push_back(sampled->token);
      pieces.push_back(sampled->parts.text);
      text += sampled->parts.text;
      thought += sampled->parts.thought;
      if (sampled->score) logprobs.push_back(sampled->score->logprob);
    }
  }

  std::vector<Token> tokens;
  std::vector<std::string> pieces;
  std::string text;
  std::string thought;
  std::vector<float> logprobs;  // of the prompt's tokens, when scored, and then of the reply's
  std::optional<Finished> finished;
  std::vector<float> pooled;
  std::string failure;
  bool shed = false;
};

struct FakeEngine {
  explicit FakeEngine(const StepLimits& limits = {.rows = 16, .sequences = 4, .outputs = 8, .context = 128},
                      PageCounts pages = 16, const SchedulerOptions& options = {},
                      Task task = Task::kGenerate, std::optional<VisionInfo> vision = {},
                      std::unique_ptr<Backend> device = make_reference_backend(),
                      Speculation speculation = {})
      : model(task, std::move(vision)),
        backend(std::move(device)),
        engine(
            model, *backend, tokenizer, limits, pages, options, [this] { return model.now; },
            std::move(speculation)) {}

  void step() {
    for (const Event& event : engine.step()) outcomes[event.request].hear(event);
  }

  void drain() {
    while (!engine.idle()) step();
  }

  Outcome run(Request request) {
    const RequestId id = engine.submit(std::move(request));
    drain();
    return outcomes.at(id);
  }

  FakeModel model;
  FakeTokenizer tokenizer;
  std::unique_ptr<Backend> backend;
  Engine engine;
  std::map<RequestId, Outcome> outcomes;
};

}  // namespace turing
