#include "models/cache_modes.hpp"

#include <algorithm>
#include <bit>
#include <cmath>

#include "models/cache_basis.hpp"

namespace turing {
namespace {

using codes::kBandWidth;

// Matrices and offsets on the host, head after head.
struct HostMap {
  CompactCache::Map upload(Weights& weights, int64_t& bytes, int count) const {
    bytes += static_cast<int64_t>(sizeof(float) * (matrices.size() + offsets.size()));
    return {weights.constant(matrices), weights.constant(offsets), count};
  }

  std::vector<float> matrices;
  std::vector<float> offsets;
};

// Spreads a head's few large features over all, and is its own inverse.
HostMap hadamard(int width) {
  const int block = width & -width;
  HostMap map{.offsets = std::vector<float>(width)};
  for (unsigned index = 0; index < static_cast<unsigned>(width * width); ++index) {
    const unsigned row = index / width, column = index % width;
    const float sign = std::popcount(row & column & (block - 1)) % 2 == 0 ? 1 : -1;
    map.matrices.push_back(row / block == column / block ? sign / std::sqrt(static_cast<float>(block)) : 0);
  }
  return map;
}

// A band is stretched so that one step suits all the bands of a token, whatever their bits.
float stretch_of(std::span<const uint8_t> bits, int component) {
  return 1 / codes::kNormalGrids[bits[component / kBandWidth]].step;
}

void add_forward(HostMap& map, const HeadBasis& basis, std::span<const uint8_t> bits) {
  const size_t width = basis.mean.size();
  std::vector<double> offset(width);
  for (size_t i = 0; i < width * width; ++i) {
    map.matrices.push_back(basis.forward[i] * stretch_of(bits, static_cast<int>(i % width)));
    offset[i % width] -= double{basis.mean[i / width]} * map.matrices.back();
  }
  map.offsets.insert(map.offsets.end(), offset.begin(), offset.end());
}

// A query takes the transpose, and no mean: a softmax ignores what all its scores share.
void add_backward(HostMap& map, const HeadBasis& basis, std::span<const uint8_t> bits, bool is_query) {
  const auto width = static_cast<int>(basis.mean.size());
  for (int i = 0; i < width * width; ++i) {
    const int component = is_query ? i % width : i / width, feature = is_query ? i / width : i % width;
    map.matrices.push_back(basis.backward[component * width + feature] / stretch_of(bits, component));
  }
  for (const float mean : basis.mean) map.offsets.push_back(is_query ? 0 : mean);
}

CompactCache::Bases fitted_bases(const LayerBasis& basis, const CompactShape& shape, Weights& weights,
                                 int64_t& bytes) {
  HostMap queries, keys, values, output;
  for (int head = 0; head < shape.kv.heads; ++head) {
    add_backward(queries, basis.keys[head], shape.bits_of(2 * head), true);
    add_forward(keys, basis.keys[head], shape.bits_of(2 * head));
    add_forward(values, basis.values[head], shape.bits_of(2 * head + 1));
    add_backward(output, basis.values[head], shape.bits_of(2 * head + 1), false);
  }
  const auto upload = [&](const HostMap& map) { return map.upload(weights, bytes, shape.kv.heads); };
  return {upload(queries), upload(keys), upload(values), upload(output)};
}

// By layer.
std::vector<CompactCache::Parts> coded_parts(std::span<Attention* const> layers, const Checkpoint& checkpoint,
                                             Weights& weights, const ModelInfo& info, int64_t& bytes) {
  const int layer_bands = 2 * info.key_heads * info.head_width / kBandWidth;
  if (info.modes.kv == "q8") {
    const CompactCache::Map map = hadamard(info.head_width).upload(weights, bytes, 1);
    return {layers.size(), {CacheBits(layer_bands, 8), CompactCache::Bases{map, map, map, map}}};
  }
  const Fitted fitted = read_cache_fit(checkpoint, info);
  const std::vector<LayerBasis> basis = basis_of(fitted);
  const CacheBits bits = cache_bits(fitted, info.modes.kv);
  std::vector<CompactCache::Parts> parts(layers.size());
  auto next = bits.begin();
  for (size_t layer = 0; layer < layers.size(); ++layer) {
    if (basis[layer].keys.empty() != (layers[layer] == nullptr))
      fail("{} was not made for this model: layer {} has another kind of attention", fitted.origin, layer);
    if (layers[layer] == nullptr) continue;
    const CompactShape shape{{info.key_heads, info.head_width, 0}, {next, next + layer_bands}};
    next += layer_bands;
    parts[layer] = {shape.bits, fitted_bases(basis[layer], shape, weights, bytes)};
  }
  return parts;
}

}  // namespace

void check_attention_budget(int budget) {
  if (budget != 0 && budget < kLeastAttentionBudget)
    fail("an attention budget of {} tokens is too small; the least is {}", budget, kLeastAttentionBudget);
}

std::vector<Attention*> compactable_layers(const Transformer& transformer) {
  std::vector<Attention*> layers;
  for (const auto& block : transformer.blocks) {
    if (!block->mixes_tokens()) continue;
    auto* attention = dynamic_cast<Attention*>(block.get());
    layers.push_back(attention != nullptr && attention->parts().window == 0 ? attention : nullptr);
  }
  return layers;
}

std::string compaction_obstacle(const Transformer& transformer, const ModelInfo& info) {
  if (info.task != Task::kGenerate) return "a model that embeds or ranks keeps no cache";
  if (std::ranges::count(compactable_layers(transformer), nullptr) == info.layers)
    return "none of its layers keeps keys and values for the whole context, head by head";
  if (info.head_width % kBandWidth != 0)
    return fmt::format("its heads are {} wide, which is not a multiple of {}", info.head_width, kBandWidth);
  return "";
}

int64_t compact_caches(Transformer& transformer, const Checkpoint& checkpoint, Weights& weights,
                       ModelInfo& info) {
  const bool is_coded = info.modes.kv != kExactKv;
  const int budget = info.modes.attention_budget;
  if (!is_coded && budget == 0) return 0;
  if (const std::string why = compaction_obstacle(transformer, info); !why.empty())
    fail("the model cannot take {}: {}", is_coded ? "a coded cache" : "an attention budget", why);
  check_attention_budget(budget);

  const std::vector<Attention*> layers = compactable_layers(transformer);
  int64_t bytes = 0;
  std::vector<CompactCache::Parts> parts = is_coded ? coded_parts(layers, checkpoint, weights, info, bytes)
                                                    : std::vector<CompactCache::Parts>(layers.size());
  for (size_t layer = 0; layer < layers.size(); ++layer) {
    parts[layer].budget = budget < info.context ? budget : 0;
    if (layers[layer] != nullptr && (is_coded || parts[layer].budget > 0))
      layers[layer]->compact(std::move(parts[layer]));
  }
  info.has_exact_ends = is_coded;
  return bytes;
}

}  // namespace turing
