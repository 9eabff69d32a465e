#include "fit/pruning_fit.hpp"

#include <algorithm>
#include <bit>
#include <cfloat>
#include <cmath>
#include <map>
#include <numeric>

#include "base/error.hpp"
#include "fit/plain_reader.hpp"
#include "fit/tapped_backend.hpp"
#include "formats/decode.hpp"

namespace turing {
namespace {

// Every token gives a site thousands of scores, so few are needed.
constexpr size_t kCountedTokens = 2048, kPassageTokens = 512;
constexpr size_t kTrialPassages = 2;  // of a step each
// A trial skips about what a share of 40% does, of the inputs or of the hidden channels. It magnifies the
// error, or the rounding in later layers would drown it.
constexpr int kTrialQuantiles[] = {22, 38};
constexpr float kMagnification = 4;

// Of scores, by the leading bits of their floats.
class Histogram {
 public:
  void add(float score) { ++counts_[std::bit_cast<uint32_t>(score) >> kShift]; }

  std::vector<float> quantiles() const {
    const double all = std::accumulate(counts_.begin(), counts_.end(), 0.0);
    std::vector<float> found{0};
    double below = 0;
    for (size_t bin = 0; found.size() < Site::kQuantiles;) {
      const double within = all * static_cast<double>(found.size()) / Site::kQuantiles - below;
      if (within >= counts_[bin]) {
        below += counts_[bin++];
      } else {
        const double place = static_cast<double>(bin) + within / counts_[bin];
        found.push_back(
            std::max(std::bit_cast<float>(static_cast<uint32_t>(place * (1 << kShift))), FLT_MIN));
      }
    }
    return found;
  }

 private:
  static constexpr int kShift = 19;

  std::vector<uint32_t> counts_ = std::vector<uint32_t>(size_t{1} << (32 - kShift));
};

// Keeps what enters each feed-forward branch, so that a later reading of the same step can begin there.
class ResumingBackend final : public TappedBackend {
 public:
  using TappedBackend::TappedBackend;

  // Products are left undone until the branch with this gate.
  void resume_at(const Matrix* gate) { awaited_ = gate; }
  void keep_residuals(bool keeps) { keeps_ = keeps; }

  void multiply(Rows output, Rows input, const Linear& linear, Write write) override {
    if (awaited_ == nullptr) TappedBackend::multiply(output, input, linear, write);
  }

  void project_gated(const GatedArgs& args) override {
    const Rows x = args.input.rows;
    if (keeps_) residuals_[args.gate.matrix].assign(x.data, x.data + x.size());
    if (awaited_ == args.gate.matrix)
      std::ranges::copy(residuals_.at(std::exchange(awaited_, nullptr)), x.data);
    if (awaited_ == nullptr) TappedBackend::project_gated(args);
  }

 private:
  const Matrix* awaited_ = nullptr;
  bool keeps_ = false;
  std::map<const Matrix*, std::vector<float>> residuals_;
};

// Replaces each row of logits with its probabilities.
void to_probabilities(Rows logits) {
  for (int row = 0; row < logits.count; ++row) {
    const std::span values(logits.row(row), logits.width);
    const float peak = std::ranges::max(values);
    double sum = 0;
    for (float& value : values) sum += value = std::exp(value - peak);
    for (float& value : values) value = static_cast<float>(value / sum);
  }
}

// The KL divergence to second order, summed over rows: half the variance of the change in a logit.
double divergence(Rows changed, const float* logits, const float* probabilities) {
  double total = 0;
  for (size_t first = 0; first < changed.size(); first += changed.width) {
    double mean = 0, square = 0;
    for (size_t i = first; i < first + changed.width; ++i) {
      const double change = changed.data[i] - logits[i];
      mean += probabilities[i] * change;
      square += probabilities[i] * change * change;
    }
    total += (square - mean * mean) / 2;
  }
  return total;
}

class ThresholdFit {
 public:
  ThresholdFit(const Checkpoint& checkpoint, std::unique_ptr<Backend> cpu)
      : backend_(std::move(cpu), [this](const Matrix& matrix, Rows input) { tap(matrix, input); }),
        model_(load_model(checkpoint, backend_)),
        branches_(feed_forwards_of(model_->info())),
        reader_(*model_, kPassageTokens) {
    for (const FeedForward& branch : branches_) {
      const auto [gate, up, down] = sources_of(branch, checkpoint);
      std::vector<float> inputs = column_squares(gate);
      std::ranges::transform(inputs, column_squares(up), inputs.begin(), std::plus());
      add_site(branch.gate, std::move(inputs));
      add_site(branch.down, column_squares(down));
    }
  }

  const ModelInfo& info() const { return model_->info(); }

  std::vector<Site> run(std::span<const Chunk> chunks, FunctionRef<void(int, int)> on_progress) {
    std::vector<std::span<const Token>> passages;
    size_t tokens = 0;
    for (const Chunk& chunk : chunks) {
      if (chunk.size() < 2 || tokens >= kCountedTokens) continue;
      tokens += passages.emplace_back(chunk.data(), std::min(chunk.size(), kPassageTokens)).size();
    }
    if (passages.empty()) fail("there is no text to fit thresholds on");
    const size_t trials = std::min(passages.size(), kTrialPassages);
    const auto all = static_cast<int>(passages.size() + trials * sites_.size());
    int done = 0;
    const auto advance = [&] { on_progress(++done, all); };

    histograms_.resize(sites_.size());
    for (const auto passage : passages) {
      reader_.read(passage);
      advance();
    }
    for (size_t index = 0; index < sites_.size(); ++index)
      sites_[index].quantiles = histograms_[index].quantiles();
    histograms_.clear();

    harms_.resize(sites_.size());
    for (size_t trial = 0; trial < trials; ++trial) {
      const auto passage = passages[trial * passages.size() / trials];
      try_each_site(passage.first(std::min<size_t>(passage.size(), PlainReader::kStepRows)), advance);
    }
    for (size_t index = 0; index < sites_.size(); ++index) {
      const auto [kl, squares] = harms_[index];
      if (!std::isfinite(kl + squares + sites_[index].quantiles.back()))
        fail("layer {} gives numbers that are not finite on the calibration text", index / 2);
      sites_[index].sensitivity =
          static_cast<float>(std::clamp<double>(squares > 0 ? kl / squares : 0, FLT_MIN, FLT_MAX));
    }
    return sites_;
  }

 private:
  struct Harm {
    double kl = 0;
    double squares = 0;  // of the scores that were skipped, magnified
  };

  void add_site(const MatrixUse& reader, std::vector<float> squares) {
    for (float& square : squares) square = std::sqrt(square);
    site_of_[reader.matrix] = sites_.size();
    sites_.push_back({std::move(squares)});
  }

  void try_each_site(std::span<const Token> passage, FunctionRef<void()> advance) {
    backend_.keep_residuals(true);
    const Rows exact = reader_.read(passage);
    backend_.keep_residuals(false);
    const std::vector logits(exact.data, exact.data + exact.size());
    to_probabilities(exact);
    const std::vector probabilities(exact.data, exact.data + exact.size());
    for (size_t index = 0; index < sites_.size(); ++index) {
      tried_ = index;
      backend_.resume_at(branches_[index / 2].gate.matrix);
      harms_[index].kl += divergence(reader_.read(passage), logits.data(), probabilities.data());
      advance();
    }
    tried_.reset();
  }

  // Up reads the very rows that the gate has been shown. A text's first row is never skipped.
  void tap(const Matrix& matrix, Rows input) {
    const auto found = site_of_.find(&matrix);
    if (found == site_of_.end() || (histograms_.empty() && found->second != tried_)) return;
    const size_t index = found->second;
    const Site& site = sites_[index];
    for (int row = 1; row < input.count; ++row) {
      for (int i = 0; i < input.width; ++i) {
        float& value = input.row(row)[i];
        const float score = std::abs(value * site.lengths[i]);
        if (!tried_) {
          histograms_[index].add(score);
        } else if (score < site.quantiles[kTrialQuantiles[index % 2]]) {
          value -= kMagnification * value;
          harms_[index].squares += std::pow(double{kMagnification} * score, 2);
        }
      }
    }
  }

  ResumingBackend backend_;
  std::unique_ptr<Model> model_;
  std::vector<FeedForward> branches_;
  PlainReader reader_;
  std::vector<Site> sites_;
  std::map<const Matrix*, size_t> site_of_;
  std::vector<Histogram> histograms_;  // by site, while scores are counted
  std::vector<Harm> harms_;
  std::optional<size_t> tried_;  // the site that is being disturbed
};

}  // namespace

std::vector<float> column_squares(const MatrixSource& source) {
  constexpr int kRunRows = 32;
  std::vector<std::byte> stored(kRunRows * source.row_bytes());
  std::vector<float> values(source.columns), squares(source.columns);
  for (int first = 0; first < source.rows; first += kRunRows) {
    const int count = std::min(kRunRows, source.rows - first);
    source.read(first, count, stored.data());
    for (int row = 0; row < count; ++row) {
      decode(source.type, &stored[row * source.row_bytes()], values);
      for (int i = 0; i < source.columns; ++i) squares[i] += values[i] * values[i];
    }
  }
  return squares;
}

Fitted fit_thresholds(const Checkpoint& checkpoint, std::span<const Chunk> chunks,
                      std::unique_ptr<Backend> cpu, std::string name,
                      FunctionRef<void(int, int)> on_progress) {
  feed_forwards_of(describe_model(checkpoint));  // fails before any weights are read
  ThresholdFit fit(checkpoint, std::move(cpu));
  Fitted fitted = store_sites(fit.run(chunks, on_progress));
  fitted.sign(checkpoint, std::move(name), fit.info().matrices.front().tensor);
  return fitted;
}

}  // namespace turing
