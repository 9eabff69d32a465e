#include "fit/cache_fit.hpp"

#include <algorithm>
#include <map>
#include <numeric>
#include <queue>

#include "base/thread_pool.hpp"
#include "fit/head_moments.hpp"
#include "fit/plain_reader.hpp"
#include "fit/tapped_backend.hpp"
#include "models/cache_modes.hpp"

namespace turing {
namespace {

constexpr int kLeastBits = 2;  // with fewer, the rare tokens that matter most suffer out of all proportion

// Hands each attention layer's queries, keys and values to its heads' moments. A step is a whole chunk.
class Listener final : public TappedBackend {
 public:
  Listener(std::unique_ptr<Backend> cpu, ThreadPool& pool)
      : TappedBackend(std::move(cpu), [](const Matrix&, Rows) {}), pool_(pool) {}

  void listen_to(const Model& model) {
    const ModelInfo& info = model.info();
    context_ = info.context;
    for (const Attention* layer : compactable_layers(*model.transformer())) {
      for (int head = 0; layer != nullptr && head < info.key_heads; ++head)
        moments_[layer->parts().query.matrix].emplace_back(head, info.query_heads / info.key_heads,
                                                           info.head_width);
    }
  }

  const HeadMoments& moments_of(const Attention& layer, int head) const {
    return moments_.at(layer.parts().query.matrix)[head];
  }

  void normalize(Rows output, Rows input, const Norm& norm) override {
    if (!has_query_) measure_residual(input);
    TappedBackend::normalize(output, input, norm);
  }

  void multiply(Rows output, Rows input, const Linear& linear, Write write) override {
    if (const auto found = moments_.find(linear.matrix); found != moments_.end()) {
      heads_ = found->second;
      has_query_ = true;
    }
    TappedBackend::multiply(output, input, linear, write);
  }

  void place(const PlaceArgs& args, const Batch& batch) override {
    TappedBackend::place(args, batch);
    keys_ = args.keys;
    values_ = args.values;
    const Rotary rotary = args.rotary != nullptr ? *args.rotary : Rotary();
    frequencies_.assign(rotary.pairs, 0);
    for (int i = 0; i < rotary.pairs * (rotary.is_spatial ? kAxes : 1); ++i)
      frequencies_[i % rotary.pairs] += rotary.frequencies[i];
  }

  void attend(const AttendArgs& args, const Batch& batch) override {
    if (std::exchange(has_query_, false)) {
      leverage_.resize(batch.rows(), 1);
      const AttentionSample sample{args.queries, keys_,     values_,      args.scale,
                                   args.sinks,   leverage_, frequencies_, context_ - batch.rows()};
      pool_.run(static_cast<int>(heads_.size()), [&](int head, int) { heads_[head].add(sample); });
    }
    TappedBackend::attend(args, batch);
  }

 private:
  // An error counts in proportion to the residual that it is added to, which the last norm before the query
  // read.
  void measure_residual(Rows x) {
    leverage_.resize(x.count);
    for (int row = 0; row < x.count; ++row)
      leverage_[row] = 1 / std::inner_product(x.row(row), x.row(row + 1), x.row(row), 1e-12);
  }

  ThreadPool& pool_;
  int context_ = 0;
  std::map<const Matrix*, std::vector<HeadMoments>> moments_;  // by the layer's query matrix
  // Of the layer that is running.
  bool has_query_ = false;
  std::span<HeadMoments> heads_;
  Rows keys_;
  Rows values_;
  std::vector<double> leverage_;
  std::vector<double> frequencies_;
};

LayerBasis solve(const Attention& layer, const Listener& listener, const Checkpoint& checkpoint,
                 const ModelInfo& info, ThreadPool& pool) {
  const Attention::Parts& parts = layer.parts();
  const MatrixUse& use = *std::ranges::find(info.matrices, parts.output.matrix, &MatrixUse::matrix);
  std::vector<float> output(static_cast<size_t>(use.rows) * use.columns);
  convert(checkpoint.tensors().at(use.tensor).matrix(), ElementType::kF32, use.tensor)
      .read(0, use.rows, reinterpret_cast<std::byte*>(output.data()));
  LayerBasis basis{std::vector<HeadBasis>(info.key_heads), std::vector<HeadBasis>(info.key_heads)};
  const bool sums_to_one = parts.sinks == nullptr;
  pool.run(info.key_heads, [&](int head, int) {
    std::tie(basis.keys[head], basis.values[head]) =
        listener.moments_of(layer, head)
            .solve({output.data(), use.rows, use.columns}, sums_to_one && parts.cap == 0, sums_to_one);
  });
  return basis;
}

// In the order of `CacheBits`.
std::vector<float> basis_importance(const std::vector<LayerBasis>& basis) {
  std::vector<float> all;
  for (const LayerBasis& layer : basis) {
    for (size_t head = 0; head < layer.keys.size(); ++head) {
      for (const auto* side : {&layer.keys, &layer.values})
        std::ranges::copy((*side)[head].importance, std::back_inserter(all));
    }
  }
  return all;
}

}  // namespace

Fitted fit_cache_basis(const Checkpoint& checkpoint, std::span<const Chunk> chunks,
                       std::unique_ptr<Backend> cpu, int threads, std::string model_name,
                       FunctionRef<void(int)> on_chunk) {
  ThreadPool pool(threads);
  Listener listener(std::move(cpu), pool);
  const std::unique_ptr<Model> model = load_model(checkpoint, listener);
  const ModelInfo& info = model->info();
  const int context = static_cast<int>(std::ranges::max(chunks, {}, &Chunk::size).size());
  model->reserve({context, 1, 1, context}, {pages_for(context), 0, info.state_bytes > 0 ? 1 : 0});
  listener.listen_to(*model);
  for (int done = 0; const Chunk& chunk : chunks) {
    read_whole(*model, chunk);
    on_chunk(++done);
  }
  std::vector<LayerBasis> basis;
  for (const Attention* layer : compactable_layers(*model->transformer()))
    basis.push_back(layer != nullptr ? solve(*layer, listener, checkpoint, info, pool) : LayerBasis());

  Fitted fitted = store_cache_basis(basis, checkpoint, info, std::move(model_name));
  set_cache_setting(fitted, "latent", 3.6);
  set_cache_setting(fitted, "latent-5x", 5);
  CacheBits half_rank(basis_importance(basis).size());
  const size_t bands = info.head_width / codes::kBandWidth;
  for (size_t band = 0; band < half_rank.size(); ++band) half_rank[band] = 2 * (band % bands) < bands ? 8 : 0;
  store_cache_bits(fitted, "latent-half-rank", half_rank);
  return fitted;
}

void set_cache_setting(Fitted& fitted, const std::string& name, double times_smaller) {
  const std::vector<LayerBasis> basis = basis_of(fitted);
  const std::vector<float> importance = basis_importance(basis);
  const auto has_heads = [](const LayerBasis& layer) { return !layer.keys.empty(); };
  const auto bands = std::ssize(std::ranges::find_if(basis, has_heads)->keys[0].importance);
  // A bit of a band is a line, and so are a part's scales.
  const int64_t count = std::ssize(importance);
  auto lines = static_cast<int64_t>(static_cast<double>(16 * count) / times_smaller) - count / bands -
               kLeastBits * count;

  CacheBits bits(count, kLeastBits);
  const auto next_of = [](int own) { return *std::ranges::upper_bound(codes::kBits, own); };
  const auto offer_of = [&](int64_t band) {
    const int own = bits[band], next = next_of(own);
    const double saved = codes::kNormalGrids[own].error - codes::kNormalGrids[next].error;
    return std::pair(importance[band] * saved / (next - own), band);
  };
  std::priority_queue<std::pair<double, int64_t>> offers;
  for (int64_t band = 0; band < count; ++band) offers.push(offer_of(band));
  while (!offers.empty()) {
    const int64_t band = offers.top().second;
    offers.pop();
    const int more = next_of(bits[band]) - bits[band];
    if (more > lines) continue;
    lines -= more;
    bits[band] += more;
    if (bits[band] < std::ranges::max(codes::kBits)) offers.push(offer_of(band));
  }
  store_cache_bits(fitted, name, bits);
}

}  // namespace turing
