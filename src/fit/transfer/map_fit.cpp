#include "fit/transfer/map_fit.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/arithmetic.hpp"
#include "base/platform.hpp"
#include "base/text.hpp"
#include "fit/transfer/observer.hpp"
#include "fit/transfer/regression.hpp"

namespace turing::transfer {
namespace {

constexpr int kGroupLayers = 4;
constexpr int kMostSourceLayers = 12, kMostSourceFeatures = 8192;
constexpr double kWorkShare = 0.22;    // the map's multiplications, against the target's
constexpr double kSourceShare = 0.28;  // and the source's, for which up to a fifth of its layers is skipped
constexpr int kRankStep = 32, kLeastRank = 128, kMostRank = 2048;
constexpr int kSurveyedTokens = 2048;  // for each source layer alone
constexpr int kGaugedFeatures = 1024;  // about; their error chooses the source layers and the ridge
constexpr float kSurveyRidge = 0.1F, kFirstRidge = 0.03F, kRidgeStep = 3;
constexpr int kMostRidgeSteps = 4;
constexpr double kWorthwhile = 0.002;  // of the error, that more source layers must save
constexpr double kReadingShare = 0.3;  // of the time
// How much of a head's lost variance is given back, as a power of their ratio, and the most that it may grow.
constexpr float kKeysRestored = 0.5F, kValuesRestored = 0.15F, kMostGain = 1.5F;
constexpr char kName[] = "of the new map";

int cache_width(const ModelInfo& info) { return 2 * info.key_heads * info.head_width; }

int most_sources(const ModelInfo& source) {
  return std::clamp(kMostSourceFeatures / cache_width(source), 1, std::min(kMostSourceLayers, source.layers));
}

void standardise(Observed& input, int rows) {
  input.centre(rows);
  const std::vector<float>& variances = input.variance;
  // A feature that hardly varies on this text may do so on another.
  const float least =
      1e-3F * std::accumulate(variances.begin(), variances.end(), 1e-20F) / static_cast<float>(input.width());
  std::ranges::transform(variances, input.scale.begin(),
                         [=](float variance) { return 1 / std::sqrt(variance + least); });
}

// An error in a key counts as much as the queries that meet it. A layer's keys count as much as its values.
void weigh(ObservedLayer& output, int rows) {
  output.cache.centre(rows);
  const std::vector<float>& variances = output.cache.variance;
  const size_t width = output.exposure.size();
  for (const size_t first : {size_t{0}, width}) {
    const std::span<float> scale = std::span(output.cache.scale).subspan(first, width);
    for (size_t at = 0; at < width; ++at) scale[at] = first == 0 ? output.exposure[at] + 1e-10F : 1;
    const float total = dot(scale, std::span(variances).subspan(first, width)) + 1e-20F;
    for (float& each : scale) each = std::sqrt(each / total);
  }
}

// A regression shrinks its predictions towards the mean, which flattens attention until heads no longer find
// the token that they would copy. `decoder` has the rows of one head, whose features start at `first`.
float gain_of(View decoder, const Observed& output, int first, float restored) {
  float own = 0, predicted = 1e-20F;
  for (int at = 0; at < decoder.count; ++at) {
    const std::span<const float> row(decoder.row(at), decoder.width);
    own += output.variance[first + at] * output.scale[first + at] * output.scale[first + at];
    predicted += dot(row, row);
  }
  return std::clamp(std::pow(own / predicted, restored), 1.0F, kMostGain);
}

// It falls on every place in a head.
int gauging_step(int features, int head_width) {
  int step = std::max(features / kGaugedFeatures, 1);
  while (std::gcd(step, head_width) > 1) ++step;
  return step;
}

struct RidgeTrial {
  float ridge;
  std::vector<double> errors;
};

RidgeTrial find_ridge(const Regression& regression) {
  const auto try_out = [&](float ridge) { return RidgeTrial{ridge, regression.errors(ridge)}; };
  RidgeTrial best = try_out(kFirstRidge);
  for (const float factor : {1 / kRidgeStep, kRidgeStep}) {
    for (int step = 0; step < kMostRidgeSteps; ++step) {
      RidgeTrial next = try_out(best.ridge * factor);
      if (!(std::ranges::min(next.errors) < std::ranges::min(best.errors))) break;
      best = std::move(next);
    }
    if (best.ridge != kFirstRidge) break;
  }
  return best;
}

class GroupFit {
 public:
  GroupFit(const Observed& tokens, const std::vector<ObservedLayer>& sources, Parts outputs, int head_width,
           Split split, Algebra& algebra)
      : tokens_(tokens),
        sources_(sources),
        outputs_(std::move(outputs)),
        gauged_(sample_features(outputs_, gauging_step(width_of(outputs_), head_width))),
        head_width_(head_width),
        split_(split),
        algebra_(algebra) {}

  TransferMap::Group fit(int most_sources, double multiplications) const {
    std::vector<int> order = order_sources(std::min(most_sources, static_cast<int>(sources_.size())));
    Parts inputs{&tokens_};
    for (const int layer : order) inputs.push_back(&sources_[layer].cache);
    const Regression regression(inputs, gauged_, split_, algebra_);
    const auto [ridge, errors] = find_ridge(regression);

    const double enough = *std::min_element(errors.begin() + 1, errors.end()) * (1 + kWorthwhile);
    const auto last =
        std::find_if(errors.begin() + 1, errors.end(), [=](double error) { return !(error > enough); });
    order.resize(last - errors.begin());
    inputs.resize(order.size() + 1);
    const int from = width_of(inputs), to = width_of(outputs_);
    const int afforded = static_cast<int>(multiplications / (from + to)) / kRankStep * kRankStep;
    const int rank = std::min({std::clamp(afforded, kLeastRank, kMostRank), from, to});
    return assemble(regression.solve(static_cast<int>(inputs.size()), outputs_, ridge, rank), order);
  }

 private:
  // From the layer that predicts best alone, outwards, to the better neighbour each time.
  std::vector<int> order_sources(int count) const {
    const Split few{split_.fitted, split_.held_out,
                    std::max(std::min(split_.fitted / kSurveyedTokens, split_.held_out / 128), 1)};
    std::vector<double> errors;
    errors.reserve(sources_.size());
    for (const ObservedLayer& source : sources_)
      errors.push_back(Regression({&source.cache}, gauged_, few, algebra_).errors(kSurveyRidge)[0]);
    std::vector<int> order{static_cast<int>(std::ranges::min_element(errors) - errors.begin())};
    for (int below = order[0] - 1, above = order[0] + 1; std::ssize(order) < count;) {
      const bool goes_up = below < 0 || (above < std::ssize(errors) && errors[above] < errors[below]);
      order.push_back(goes_up ? above++ : below--);
    }
    return order;
  }

  // Folds the means and scales in, and puts the source layers in their own order.
  TransferMap::Group assemble(const Regression::Factors& factors, const std::vector<int>& order) const {
    const int rank = factors.encoder.count(), first = std::ranges::min(order),
              width = sources_[0].cache.width();
    const int count = static_cast<int>(order.size());
    Array from_token(rank, tokens_.width()), summary(rank, count * width);
    std::vector<float> means(summary.width());
    const auto place = [&](View to, int column, const Observed& input) {
      for (int row = 0; row < rank; ++row) {
        for (int at = 0; at < input.width(); ++at)
          to.row(row)[at] = factors.encoder[row][column + at] * input.scale[at];
      }
    };
    place(from_token, 0, tokens_);
    for (int index = 0; index < count; ++index) {
      const Observed& input = sources_[order[index]].cache;
      const int column = (order[index] - first) * width;
      place(View(summary).columns(column, column + width), tokens_.width() + index * width, input);
      std::ranges::copy(input.mean, means.begin() + column);
    }
    TransferMap::Group group{first,
                             count,
                             {source_of(summary, ElementType::kQ8_0, kName), std::vector<float>(rank)},
                             source_of(from_token, ElementType::kQ8_0, kName)};
    subtract_product(group.summary.bias, group.summary.matrix, means);
    subtract_product(group.summary.bias, group.from_token, tokens_.mean);

    for (int row = 0; const Observed* output : outputs_) {
      const int side = output->width() / 2;
      const auto decode = [&](int start, float restored) {
        Array matrix(side, rank);
        for (int head = 0; head < side; head += head_width_) {
          const float gain = gain_of(factors.decoder.rows(row, head_width_), *output, start + head, restored);
          for (int at = head; at < head + head_width_; ++at)
            add_scaled(matrix[at], gain / output->scale[start + at], factors.decoder[row++]);
        }
        return TransferMap::Affine{source_of(matrix, ElementType::kQ8_0, kName),
                                   {&output->mean[start], &output->mean[start] + side}};
      };
      group.layers.push_back({decode(0, kKeysRestored), decode(side, kValuesRestored)});
    }
    return group;
  }

  // With the matrix as rounded, since some means are many times their features' spread.
  static void subtract_product(std::vector<float>& sums, const MatrixSource& matrix,
                               std::span<const float> vector) {
    for (Token row = 0; row < matrix.rows; ++row) sums[row] -= dot(read_rows(matrix, {&row, 1})[0], vector);
  }

  const Observed& tokens_;
  const std::vector<ObservedLayer>& sources_;
  Parts outputs_;
  Observed gauged_;
  int head_width_;
  Split split_;
  Algebra& algebra_;
};

}  // namespace

int readable_layers(const ModelInfo& source, const ModelInfo& target) {
  const double share = kSourceShare * static_cast<double>(target.prefill_weights) /
                       static_cast<double>(source.prefill_weights);
  return std::clamp(static_cast<int>(std::min(share, 1.0) * source.layers) + 1,
                    source.layers - source.layers / 5, source.layers);
}

void check_room(const ModelInfo& source, const ModelInfo& target, int fitted, int held_out) {
  const int tokens = fitted + held_out;
  const int64_t features = int64_t{source.layers} * cache_width(source) +
                           int64_t{target.layers} * cache_width(target) + target.width + 2 * kGaugedFeatures;
  const int64_t unknowns = most_sources(source) * cache_width(source) + target.width;
  const int64_t trial = unknowns + 2 * kGaugedFeatures + held_out,
                whole = unknowns + kGroupLayers * cache_width(target);
  const int64_t solving = int64_t{sizeof(float)} * unknowns * (trial + std::max(trial, whole));
  const int64_t needed = int64_t{sizeof(Half)} * features * tokens + std::max(solving, target.weight_bytes);
  if (const int64_t free = available_memory(); needed > free)
    fail("fitting a transfer on {} tokens takes {}, but {} is free; see --fit-tokens", tokens,
         format_bytes(needed), format_bytes(free));
}

TransferMap fit_map(const Checkpoint& source, const Checkpoint& target, std::span<const Chunk> fitted,
                    std::span<const Chunk> held_out,
                    FunctionRef<std::unique_ptr<Backend>(const ModelInfo&)> make_cpu, int threads,
                    FunctionRef<void(double)> on_progress) {
  const ModelInfo from = describe_model(source), to = describe_model(target);
  TransferMap map{.source_layers = from.layers, .source_width = cache_width(from) / 2};
  std::vector<Chunk> chunks(fitted.begin(), fitted.end());
  chunks.insert(chunks.end(), held_out.begin(), held_out.end());
  const auto rows_in = [&](std::span<const Chunk> some) {
    int rows = 0;
    for (const Chunk& chunk : some) rows += std::max(static_cast<int>(chunk.size()) - map.native_head, 0);
    return rows;
  };
  const Split split{rows_in(fitted), rows_in(held_out)};

  const auto observe = [&](const Checkpoint& model, const ModelInfo& info, int64_t weights_before) {
    return observe_caches(model, chunks, map.native_head, make_cpu(info), [&](int done) {
      const double read =
          static_cast<double>(weights_before) +
          static_cast<double>(info.prefill_weights * done) / static_cast<double>(chunks.size());
      on_progress(kReadingShare * read / static_cast<double>(from.prefill_weights + to.prefill_weights));
    });
  };
  std::vector<ObservedLayer> sources = observe(source, from, 0);
  sources.resize(readable_layers(from, to));
  std::vector<ObservedLayer> targets = observe(target, to, from.prefill_weights);
  Observed tokens = observe_embeddings(target, chunks, map.native_head);
  Algebra algebra(threads);
  standardise(tokens, split.fitted);
  for (ObservedLayer& layer : sources) standardise(layer.cache, split.fitted);
  for (ObservedLayer& layer : targets) weigh(layer, split.fitted);

  for (int first = 0; first < to.layers; first += kGroupLayers) {
    const int end = std::min(first + kGroupLayers, to.layers);
    Parts outputs;
    for (int layer = first; layer < end; ++layer) outputs.push_back(&targets[layer].cache);
    const double multiplications =
        kWorkShare * static_cast<double>(to.prefill_weights) * (end - first) / to.layers;
    map.groups.push_back(GroupFit(tokens, sources, std::move(outputs), to.head_width, split, algebra)
                             .fit(most_sources(from), multiplications));
    on_progress(kReadingShare + (1 - kReadingShare) * end / to.layers);
  }
  return map;
}

}  // namespace turing::transfer
