#include <algorithm>

#include "models/blocks/gated_delta.hpp"
#include "models/blocks/latent_attention.hpp"
#include "models/families/deepseek.hpp"

namespace turing {
namespace {

constexpr float kIndexEpsilon = 1e-6F;

// Published checkpoints describe their recurrent layers in an object of its own.
Settings with_linear_attention_settings(Settings settings) {
  const std::string at = "linear_attn_config.";
  const bool has_object = !settings.keys_under(at).empty();
  settings.rename(at + "head_dim", "linear_head_dim");
  settings.rename(at + "num_heads", "linear_num_heads");
  settings.rename(at + "short_conv_kernel_size", "linear_conv_kernel_dim");
  if (settings.is_null(at + "gate_lower_bound")) settings.set("linear_lower_bound", std::nullopt);
  settings.rename(at + "gate_lower_bound", "linear_lower_bound");
  if (has_object && settings.flag(at + "safe_gate", true) && !settings.has("linear_lower_bound"))
    settings.set("linear_lower_bound", -5.0);
  return settings;
}

// For each layer, whether it takes the choices of the indexer before.
std::vector<int> read_shares_indexer(Settings settings, int layers) {
  if (settings.has("indexer_types"))
    return read_layer_kinds(settings, "indexer_types", layers, {"full", "shared"});
  if (settings.has("index_topk_pattern")) {
    std::vector<std::string> letters;
    for (const char letter : settings.text("index_topk_pattern")) letters.emplace_back(1, letter);
    settings.set("index_topk_pattern", letters);
    return read_layer_kinds(settings, "index_topk_pattern", layers, {"F", "S"});
  }
  const int period = std::max(1, settings.integer("index_topk_freq", 0, kMaxLayers, 1));
  const int offset = settings.integer("index_skip_topk_offset", 0, kMaxLayers, 2);
  std::vector<int> shares(layers);
  for (int layer = 0; layer < layers; ++layer) shares[layer] = std::max(layer - offset + 1, 0) % period != 0;
  return shares;
}

// Binds the first half of each layer, in order.
class MixerBinder {
 public:
  MixerBinder(const Settings& settings, Weights& weights, const LatentSpec& latent, int width)
      : settings_(settings), weights_(weights), latent_(latent), width_(width) {}

  // Kimi's delta attention, whose every channel has a decay of its own.
  std::unique_ptr<Block> recurrent(int layer) const {
    const std::string at = fmt::format("model.layers.{}.self_attn.", layer);
    const int head_width = settings_.integer("linear_head_dim", 1, kMaxDeltaWidth, 128);
    const int heads = settings_.integer("linear_num_heads", 1, kMaxHeads, 64), inner = heads * head_width;
    const int taps = settings_.integer("linear_conv_kernel_dim", 2, kMaxTaps, 4);
    const DeltaShape shape{heads, heads, head_width, head_width};
    const auto factored = [&](const std::string& name) -> GatedDelta::Factored {
      return {weights_.linear(at + name + "_a_proj", {head_width, width_, false, Sensitivity::kAsStored}),
              weights_.linear(at + name + "_b_proj", {inner, head_width, false, Sensitivity::kAsStored})};
    };
    const std::vector<std::string> filters =
        weights_.has(at + "conv1d.weight") ? std::vector{at + "conv1d"}
                                           : std::vector{at + "q_conv1d", at + "k_conv1d", at + "v_conv1d"};
    const float floor =
        settings_.is_null("linear_lower_bound") ? 0 : settings_.number("linear_lower_bound", -1e3, -1e-6, -5);
    return std::make_unique<GatedDelta>(GatedDelta::Parts{
        .norm = input_norm(layer),
        .shape = shape,
        .query = weights_.linear(at + "q_proj", {inner, width_}),
        .key = weights_.linear(at + "k_proj", {inner, width_}),
        .value = weights_.linear(at + "v_proj", {inner, width_}),
        .filters = bind_filters(weights_, filters, shape, taps),
        .taps = taps,
        .strength = weights_.linear(at + "b_proj", {heads, width_, false, Sensitivity::kAsStored}),
        .decay_logits = factored("f"),
        .decay = {weights_.vector(at + "A_log", heads), weights_.vector(at + "dt_bias", inner), true, floor},
        .gate = factored("g"),
        .gate_activation = Activation::kSigmoid,
        .output_norm = weights_.rms_norm(at + "o_norm", head_width, latent_.epsilon),
        .output = weights_.linear(at + "o_proj", {width_, inner})});
  }

  std::unique_ptr<Block> indexed(int layer, bool shares_indexer) {
    const std::string module = fmt::format("model.layers.{}.self_attn", layer);
    LatentAttention::Parts parts =
        bind_latent_attention(weights_, module, latent_, width_, input_norm(layer));
    if (!shares_indexer) {
      parts.indexer = indexer(module + ".indexer.");
    } else if (parts.earlier_indexer = latest_indexer_; latest_indexer_ == nullptr) {
      fail("layer {} shares the indexer of an earlier layer, but none has one", layer);
    }
    auto attention = std::make_unique<LatentAttention>(parts);
    latest_indexer_ = attention->indexer();
    return attention;
  }

 private:
  Norm input_norm(int layer) const {
    return weights_.rms_norm(fmt::format("model.layers.{}.input_layernorm", layer), width_, latent_.epsilon);
  }

  // Its members stay in the full pages, so that a sequence can resume from every snapshot of its state.
  Indexer::Parts indexer(const std::string& at) const {
    const int heads = settings_.integer("index_n_heads", 1, kMaxIndexHeads, 32);
    const int width = settings_.integer("index_head_dim", 1, kMaxEntryWidth, 128);
    const int span = settings_.integer("index_kpool", 1, kMaxSpan, 16);
    const int positions = settings_.integer("index_topk", span, kMaxBudget, 2048);
    if (positions % span != 0)
      settings_.refuse("index_topk", fmt::format("but must be a multiple of {}", span));
    const LinearSpec key{width, width_, false, Sensitivity::kAsStored};
    return {.keys = {.values = weights_.linear(at + "wk", key),
                     .gates = weights_.linear(at + "index_kpool_compress_gate", key),
                     .bias = weights_.vector(at + "index_kpool_compress_ape", span * width),
                     .span = span,
                     .slides = false,
                     .member_norm = weights_.layer_norm(at + "k_norm", width, kIndexEpsilon)},
            .query = weights_.linear(at + "wq_b", {heads * width, latent_.query_rank}),
            .weights = weights_.linear(at + "weights_proj", {heads, width_, false, Sensitivity::kAsStored}),
            .budget = positions / span};
  }

  const Settings& settings_;
  Weights& weights_;
  LatentSpec latent_;
  int width_;
  const Indexer* latest_indexer_ = nullptr;
};

// Mostly recurrent layers, between which latent attention sees chosen chunks, with no positions.
Transformer assemble_glm(const Settings& stated, Weights& weights, bool has_streams) {
  Settings settings = with_linear_attention_settings(stated);
  settings.assume("qk_rope_head_dim", int64_t{0});
  settings.require("qk_rope_head_dim", int64_t{0});
  settings.require("hidden_act", std::string("silu"));
  settings.require("index_kpool_always_select_tail", true);  // else the first positions would see nothing
  const float epsilon = settings.number("rms_norm_eps", 0, 1, 1e-5);
  const LatentSpec latent = read_latent(settings, epsilon);
  if (latent.query_rank == 0) settings.refuse("q_lora_rank", "but the indexers need one");
  const Geometry geometry = read_shared_geometry(settings, latent.rank);
  const int layers = geometry.layers;
  const std::vector<int> attends = read_layer_kinds(
      settings, "layer_types", layers,
      {"linear_attention", "indexed_attention", "full_attention", "deepseek_sparse_attention"});
  const std::vector<int> shares_indexer = read_shares_indexer(settings, layers);
  const std::vector<int> routes = read_layer_kinds(settings, "mlp_layer_types", layers, {"dense", "sparse"});
  const int dense_layers = settings.integer("first_k_dense_replace", 0, kMaxLayers, 3);
  MixtureSpec mixture = read_grouped_mixture(settings, 1, 1);
  mixture.gating.limit = read_limit(settings);
  const StreamBinder streams(settings, weights, geometry.width, epsilon);
  const auto around = [&](int layer, const char* module, FunctionRef<std::unique_ptr<Block>()> bind) {
    return has_streams ? streams.around(layer, module, bind) : bind();
  };
  MixerBinder mixers(settings, weights, latent, geometry.width);
  const FeedForwardBinder feed_forward(settings, weights, geometry, epsilon);

  Transformer transformer{geometry};
  transformer.vocabulary = weights.vocabulary("model.embed_tokens", "lm_head", geometry.vocabulary,
                                              geometry.width, settings.flag("tie_word_embeddings", false));
  for (int layer = 0; layer < layers; ++layer) {
    transformer.blocks.push_back(around(layer, "attn_hc", [&] {
      const bool recurs = attends.empty() ? layer % 4 != 3 : attends[layer] == 0;
      return recurs ? mixers.recurrent(layer) : mixers.indexed(layer, shares_indexer[layer] == 1);
    }));
    transformer.blocks.push_back(around(layer, "ffn_hc", [&] {
      const bool is_dense = routes.empty() ? layer < dense_layers : routes[layer] == 0;
      return is_dense ? feed_forward.dense(layer, mixture.gating) : feed_forward.routed(layer, mixture);
    }));
  }
  if (has_streams) transformer.streams = {streams.count()};
  transformer.final_norm = weights.rms_norm("model.norm", geometry.width, epsilon);
  return transformer;
}

}  // namespace

Transformer build_glm5_next(const Settings& settings, Weights& weights) {
  return assemble_glm(settings, weights, true);
}

Transformer build_glm5_next_without_streams(const Settings& settings, Weights& weights) {
  return assemble_glm(settings, weights, false);
}

}  // namespace turing
