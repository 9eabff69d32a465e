#include "models/families/deepseek.hpp"

#include <algorithm>
#include <cmath>

#include "models/blocks/mlp.hpp"

namespace turing {

Geometry read_shared_geometry(Settings settings, int entry_width) {
  for (const char* key : {"num_key_value_heads", "head_dim"}) settings.set(key, int64_t{1});
  Geometry geometry = read_geometry(settings);
  geometry.head_width = entry_width;
  return geometry;
}

MixtureSpec read_deepseek_mixture(const Settings& settings, double usual_scale) {
  MixtureSpec spec =
      read_mixture(settings, settings.has("num_local_experts") ? "num_local_experts" : "n_routed_experts",
                   "moe_intermediate_size");
  spec.routing.renormalises = !settings.is_null("norm_topk_prob") && settings.flag("norm_topk_prob", true);
  spec.routing.scale = settings.number("routed_scaling_factor", 1e-6, 1e6, usual_scale);
  spec.shared_hidden = spec.hidden * settings.integer("n_shared_experts", 0, kMaxWidth / spec.hidden, 1);
  spec.shared_module = "shared_experts";
  return spec;
}

MixtureSpec read_grouped_mixture(const Settings& settings, int usual_groups, int usual_chosen_groups) {
  settings.require("scoring_func", std::string("sigmoid"));
  settings.require("topk_method", std::string("noaux_tc"));
  MixtureSpec spec = read_deepseek_mixture(settings, 2.5);
  Routing& routing = spec.routing;
  routing.scoring = Scoring::kSigmoid;
  routing.groups = settings.integer("n_group", 1, std::max(1, spec.experts / 2), usual_groups);
  if (spec.experts % routing.groups != 0)
    settings.refuse("n_group", fmt::format("which does not divide the {} experts", spec.experts));
  const int fewest = divide_up(routing.chosen, spec.experts / routing.groups);
  routing.chosen_groups = settings.integer("topk_group", fewest, routing.groups, usual_chosen_groups);
  return spec;
}

float read_limit(const Settings& settings) {
  return settings.is_null("swiglu_limit") ? 0 : settings.number("swiglu_limit", 1e-6, 1e6, 10);
}

std::vector<int> read_layer_kinds(const Settings& settings, std::string_view key, int layers,
                                  std::initializer_list<std::string_view> known) {
  if (!settings.has(key)) return {};
  const std::vector<std::string> names = settings.texts(key);
  if (std::ssize(names) < layers) settings.refuse(key, fmt::format("but not one of {} items", layers));
  std::vector<int> kinds;
  for (const std::string& name : std::span(names).first(layers)) {
    const auto* found = std::ranges::find(known, name);
    if (found == known.end()) settings.refuse(key, fmt::format("but may not hold \"{}\"", printable(name)));
    kinds.push_back(static_cast<int>(found - known.begin()));
  }
  return kinds;
}

std::unique_ptr<Block> FeedForwardBinder::dense(int layer, const Gating& gating) const {
  const std::string at = fmt::format("model.layers.{}.mlp.", layer);
  const int width = geometry_.width, hidden = settings_.integer("intermediate_size", 1, kMaxWidth);
  return std::make_unique<GatedMlp>(GatedMlp::Parts{
      .norm = norm(layer),
      .gate = weights_.linear(at + "gate_proj", {hidden, width}),
      .up = weights_.linear(at + "up_proj", {hidden, width}),
      .down = weights_.linear(at + "down_proj",
                              {width, hidden, false, layer_sensitivity(layer, geometry_.layers)}),
      .activation = gating.activation,
      .limit = gating.limit});
}

std::unique_ptr<Block> FeedForwardBinder::routed(int layer, MixtureSpec spec, bool by_table) const {
  const std::string module = fmt::format("model.layers.{}.mlp", layer);
  if (by_table) {
    spec.routing.table = table(module + ".gate.tid2eid", spec);
  } else {
    spec.routing.choice_bias = weights_.vector(module + ".gate.e_score_correction_bias", spec.experts);
  }
  return std::make_unique<Mixture>(bind_mixture(weights_, module, spec, geometry_.width, norm(layer),
                                                layer_sensitivity(layer, geometry_.layers)));
}

Norm FeedForwardBinder::norm(int layer) const {
  return weights_.rms_norm(fmt::format("model.layers.{}.post_attention_layernorm", layer), geometry_.width,
                           epsilon_);
}

// Kernels index by these numbers unchecked, and give an expert each row at most once.
const float* FeedForwardBinder::table(const std::string& module, const MixtureSpec& spec) const {
  const size_t chosen = spec.routing.chosen;
  const std::vector<float> experts =
      weights_.host_vector(module, int64_t{geometry_.vocabulary} * spec.routing.chosen);
  for (size_t i = 0; i < experts.size(); ++i) {
    const float expert = experts[i];
    if (!(expert >= 0 && expert < spec.experts && expert == std::floor(expert)))
      fail("tensor {} sends token {} to expert {}, but there are {}", module, i / chosen, expert,
           spec.experts);
    if (std::count(&experts[i - i % chosen], &experts[i], expert) > 0)
      fail("tensor {} sends token {} to expert {} twice", module, i / chosen, expert);
  }
  return weights_.constant(experts);
}

}  // namespace turing
