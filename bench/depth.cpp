// Decoding speed far into a context, in each mode of the cache, side by side. Reading 32K tokens would take a
// small machine many minutes, so one step is read and its pages are copied over the rest. No kernel's work
// depends on what a page holds.
#include <algorithm>
#include <chrono>
#include <numeric>
#include <random>

#include "base/arithmetic.hpp"
#include "base/error.hpp"
#include "base/platform.hpp"
#include "compute/cpu/cpu_backend.hpp"
#include "compute/cuda/cuda_backend.hpp"
#include "formats/checkpoint.hpp"
#include "models/model.hpp"

namespace {

using namespace turing;

constexpr int kReadTokens = 512, kReadPages = kReadTokens / kPageTokens;
constexpr int kRounds = 7;  // of a page of tokens each, so that a page is closed as often as ever

class Decoder {
 public:
  Decoder(Checkpoint& checkpoint, const Modes& modes, bool on_gpu, int depth)
      : backend_(on_gpu ? make_cuda_backend() : make_cpu_backend(usable_cores())),
        depth_(depth),
        pages_(depth / kPageTokens + 1) {
    checkpoint.set_modes(modes);
    model_ = load_model(checkpoint, *backend_);
    const ModelInfo& info = model_->info();
    if (info.state_bytes > 0 || (info.window > 0 && !info.has_exact_ends) ||
        depth + kPageTokens > info.context)
      fail("the model must attend to a context of {} in every layer", depth + kPageTokens);
    const int count = static_cast<int>(pages_.size());
    model_->reserve({kReadTokens, 1, 1, depth + kPageTokens}, {count, info.has_exact_ends ? kReadPages : 0});
    std::iota(pages_.begin(), pages_.end(), 0);
    for (int page = 0; info.has_exact_ends && page < count; ++page)
      window_pages_.push_back(page < kReadPages ? page : 1 + page % 2);
    run(0, kReadTokens);
    for (int page = kReadPages; page < count; ++page)
      model_->copy_page(PageKind::kFull, 1 + page % (kReadPages - 1), page);
  }

  void time_a_round() {
    const auto start = std::chrono::steady_clock::now();
    for (int position = depth_; position < depth_ + kPageTokens; ++position) run(position, 1);
    speeds_.push_back(kPageTokens /
                      std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count());
    std::ranges::sort(speeds_);
  }

  double speed() const { return speeds_[speeds_.size() / 2]; }
  const ModelInfo& info() const { return model_->info(); }
  Backend& backend() const { return *backend_; }

 private:
  void run(int first, int count) {
    std::vector<int32_t> tokens, positions, slots, window_slots;
    for (int position = first; position < first + count; ++position) {
      tokens.push_back(static_cast<Token>(random_() % info().vocabulary));
      positions.push_back(position);
      if (!window_pages_.empty())
        window_slots.push_back(window_pages_[position / kPageTokens] * kPageTokens + position % kPageTokens);
    }
    const SequenceRows sequence[] = {{0, count, 0}};
    const int32_t output[] = {count - 1};
    const Rows logits = model_->forward(
        {tokens, positions, positions, sequence, pages_, output, {}, window_slots, window_pages_}, {});
    backend_->download({}, logits.data);
  }

  std::unique_ptr<Backend> backend_;
  std::unique_ptr<Model> model_;
  int depth_;
  std::vector<int32_t> pages_;
  std::vector<int32_t> window_pages_;
  std::mt19937 random_{1};
  std::vector<double> speeds_;
};

void compare(const std::vector<std::string>& args) {
  if (args.size() < 4) fail("usage: depth_bench MODEL cpu|cuda DEPTH KV[:BUDGET]...");
  const auto checkpoint = open_checkpoint(args[0]);
  const int depth = round_up(std::max(std::stoi(args[2]), kReadTokens), kPageTokens);
  std::vector<Decoder> decoders;
  for (const std::string& mode : std::span(args).subspan(3)) {
    const size_t colon = mode.find(':');
    const int budget = colon == std::string::npos ? 0 : std::stoi(mode.substr(colon + 1));
    decoders.emplace_back(*checkpoint, Modes{mode.substr(0, colon), budget}, args[1] == "cuda", depth);
  }
  for (int round = 0; round < kRounds; ++round) std::ranges::for_each(decoders, &Decoder::time_a_round);

  const double ceiling = decoders[0].backend().measure_ceilings().read_bytes_per_second;
  fmt::print("{}; reads {:.1f} GB/s\n", decoders[0].backend().describe(), ceiling / 1e9);
  for (size_t index = 0; const Decoder& decoder : decoders) {
    const ModelInfo& info = decoder.info();
    const int64_t cache = (info.page_bytes - info.window_page_bytes) * (depth / kPageTokens);
    fmt::print("{:24} {:7.1f} tokens/s {:5.2f}x {:6} MiB of cache", args[3 + index++], decoder.speed(),
               decoder.speed() / decoders[0].speed(), cache >> 20);
    if (info.modes.attention_budget == 0)
      fmt::print(" {:3.0f}% of the ceiling",
                 100 * static_cast<double>(info.step_bytes + cache) * decoder.speed() / ceiling);
    fmt::print("\n");
  }
}

}  // namespace

int main(int argc, char** argv) {
  try {
    compare({argv + 1, argv + argc});
  } catch (const std::exception& error) {
    fmt::print(stderr, "{}\n", error.what());
    return 1;
  }
}
