#include "convert/gguf_settings.hpp"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "models/blocks/mlp.hpp"
#include "models/families/gpt_oss.hpp"

namespace turing {
namespace {

constexpr std::string_view kInexpressible = "which GGUF cannot express for this family; a .tgate can";

// Other architectures are only read.
constexpr std::string_view kWritten[] = {"gemma2",     "gemma3",  "gpt-oss",    "gpt2",   "granite",
                                         "granitemoe", "llama",   "phi3",       "qwen2",  "qwen3",
                                         "qwen3moe",   "qwen3vl", "qwen3vlmoe", "smollm3"};

constexpr std::pair<std::string_view, double> kRopeBases[] = {{"gemma3_text", 1e6},
                                                              {"mixtral", 1e6},
                                                              {"qwen3_vl_moe_text", 5e5},
                                                              {"qwen3_vl_text", 5e5},
                                                              {"smollm3", 2e6}};

std::string rope_key(std::string_view name) { return fmt::format("rope_parameters.{}", name); }

double number(const Settings& settings, std::string_view key, std::optional<double> fallback = {}) {
  return settings.number(key, -kAny, kAny, fallback);
}

double rope_base(const Settings& settings) {
  double usual = 1e4;
  for (const auto& [type, base] : kRopeBases) {
    if (type == settings.text("model_type")) usual = base;
  }
  return number(settings, rope_key("rope_theta"), usual);
}

// What Llama 3's scaling divides each pair's frequency by.
std::vector<double> llama3_divisors(const Settings& settings, const ModelInfo& info) {
  const double factor = number(settings, rope_key("factor"));
  const double few = number(settings, rope_key("low_freq_factor"));
  const double many = number(settings, rope_key("high_freq_factor"));
  const double trained = number(settings, rope_key("original_max_position_embeddings"), info.context);
  std::vector<double> divisors(info.head_width / 2);
  for (size_t pair = 0; pair < divisors.size(); ++pair) {
    const double frequency = std::pow(rope_base(settings), -2.0 * pair / info.head_width);
    const double turns = trained * frequency / (2 * std::numbers::pi);
    divisors[pair] =
        1 / std::lerp(1.0, 1 / factor, std::clamp((many - turns) / std::max(many - few, 1e-6), 0.0, 1.0));
  }
  return divisors;
}

// Where a config.json is silent, a field has transformers' default, which is not always llama.cpp's.
class Fields {
 public:
  Fields(const Checkpoint& checkpoint, const ModelInfo& info)
      : checkpoint_(checkpoint), info_(info), architecture_(gguf_architecture(settings_).name.stored) {}

  Metadata write() {
    fields_.entries["general.architecture"] = std::string(architecture_);
    describe_sizes();
    if (architecture_ == "gpt2") {
      describe_gpt2();
    } else {
      describe_llama();
    }
    describe_sampling();
    return std::move(fields_);
  }

 private:
  void set(std::string_view name, Metadata::Value value) {
    fields_.entries[fmt::format("{}.{}", architecture_, name)] = std::move(value);
  }

  double number(std::string_view key, std::optional<double> fallback = {}) const {
    return turing::number(settings_, key, fallback);
  }

  bool is_any(std::initializer_list<std::string_view> architectures) const {
    return std::ranges::count(architectures, architecture_) > 0;
  }

  void insist(std::string_view key, bool holds) const {
    if (!holds) settings_.refuse(key, kInexpressible);
  }

  void describe_sizes() {
    const auto is_way_down = [](const MatrixUse& use) {
      return use.tensor.ends_with(".down_proj.weight") || use.tensor.ends_with("mlp.c_proj.weight");
    };
    set("feed_forward_length", int64_t{std::ranges::find_if(info_.matrices, is_way_down)->columns});
    for (const auto& [name, size] : {std::pair{"vocab_size", info_.vocabulary},
                                     {"context_length", info_.context},
                                     {"embedding_length", info_.width},
                                     {"block_count", info_.layers},
                                     {"attention.head_count", info_.query_heads},
                                     {"attention.head_count_kv", info_.key_heads},
                                     {"attention.key_length", info_.head_width},
                                     {"attention.value_length", info_.head_width}})
      set(name, int64_t{size});
  }

  void describe_gpt2() {
    insist("hidden_act", read_activation(settings_, "gelu_new") == Activation::kGeluTanh);
    insist("scale_attn_weights", settings_.flag("scale_attn_weights", true));
    insist("scale_attn_by_inverse_layer_idx", !settings_.flag("scale_attn_by_inverse_layer_idx", false));
    set("attention.layer_norm_epsilon", number("layer_norm_epsilon", 1e-5));
  }

  void describe_llama() {
    if (!is_any({"llama", "granite", "granitemoe", "gpt-oss"})) {
      insist("attention_bias", !checkpoint_.tensors().contains("model.layers.0.self_attn.o_proj.bias"));
      insist("mlp_bias", !checkpoint_.tensors().contains("model.layers.0.mlp.down_proj.bias"));
    }
    if (is_any({"qwen2", "phi3"})) insist("head_dim", info_.query_heads * info_.head_width == info_.width);
    if (is_any({"gemma2", "gemma3"})) {
      describe_gemma();
    } else if (architecture_ == "gpt-oss") {
      describe_gpt_oss();
    } else {
      insist("hidden_act", read_activation(settings_, "silu") == Activation::kSilu);
    }
    if (info_.experts.count > 0 || is_any({"qwen3moe", "qwen3vlmoe"})) describe_experts();
    if (is_any({"granite", "granitemoe"})) {
      for (const auto& [stored, common] : gguf_names::kGraniteSettings) set(stored, number(common, 1));
    }
    if (is_any({"qwen3vl", "qwen3vlmoe"})) describe_qwen3_vl();
    if (architecture_ == "smollm3") check_still_layers();
    const bool is_coarse = architecture_ == "phi3" || info_.family == "mixtral";
    set("attention.layer_norm_rms_epsilon", number("rms_norm_eps", is_coarse ? 1e-5 : 1e-6));
    describe_windows();
    describe_rope();
  }

  // In llama.cpp all layers have experts, and the weights of the chosen ones sum to 1.
  void describe_experts() {
    const ExpertInfo& experts = info_.experts;
    insist(settings_.integers("mlp_only_layers").empty() ? "decoder_sparse_step" : "mlp_only_layers",
           experts.layers == info_.layers);
    if (architecture_ == "qwen3moe") insist("norm_topk_prob", settings_.flag("norm_topk_prob", false));
    set("expert_count", int64_t{experts.count / experts.layers});
    set("expert_used_count", int64_t{experts.chosen});
    if (!is_any({"llama", "granitemoe"})) set("expert_feed_forward_length", int64_t{experts.hidden});
  }

  void describe_gpt_oss() {
    settings_ = with_gpt_oss_defaults(settings_);
    for (const auto& [name, usual] : {std::pair{"swiglu_limit", 7.0}, {"swiglu_alpha", 1.702}})
      insist(name, number(name, usual) == usual);
    insist("attention_bias", settings_.flag("attention_bias", true));
    insist("tie_word_embeddings",
           std::ranges::count(info_.matrices, "lm_head.weight", &MatrixUse::tensor) > 0);
    const std::vector<std::string> types = settings_.texts("layer_types");
    for (int layer = 0; layer < std::ssize(types); ++layer)
      insist("layer_types", (types[layer] == "full_attention") == (layer % 2 == 1));
    insist("sliding_window", info_.window > 0);
  }

  void describe_gemma() {
    settings_.set("hidden_act", std::nullopt);
    settings_.rename("hidden_activation", "hidden_act");
    insist("hidden_act", read_activation(settings_, "gelu_pytorch_tanh") == Activation::kGeluTanh);
    // llama.cpp knows the one size that differs by its number of layers.
    const bool is_27b = info_.layers == (architecture_ == "gemma2" ? 46 : 62);
    const int implied = is_27b ? info_.width / info_.query_heads : info_.head_width;
    insist("query_pre_attn_scalar", number("query_pre_attn_scalar", 256) == implied);

    if (architecture_ == "gemma2") {
      for (const auto& [cap, usual] :
           {std::pair{"attn_logit_softcapping", 50}, {"final_logit_softcapping", 30}}) {
        insist(cap, !settings_.is_null(cap));
        set(cap, number(cap, usual));
      }
      insist("tie_word_embeddings", settings_.flag("tie_word_embeddings", true));
      insist("sliding_window", info_.window > 0);
      return;
    }
    if (settings_.has("final_logit_softcapping"))
      set("final_logit_softcapping", number("final_logit_softcapping"));
    const std::string local = rope_key("sliding_attention.");
    insist(local + "rope_type", settings_.text(local + "rope_type", "default") == "default");
    set("rope.freq_base_swa", number(local + "rope_theta", number("rope_local_base_freq", 1e4)));
    settings_.rename_all(rope_key("full_attention."), rope_key(""));
  }

  void describe_qwen3_vl() {
    std::vector<int64_t> shares = settings_.integers(rope_key("mrope_section"));
    if (shares.empty()) shares = {24, 20, 20};
    shares.push_back(0);
    set("rope.dimension_sections", shares);
    set("n_deepstack_layers", int64_t{info_.vision ? info_.vision->planes - 1 : 0});
  }

  // llama.cpp leaves every fourth layer without positions.
  void check_still_layers() const {
    const std::vector<int64_t> turns = settings_.integers("no_rope_layers");
    if (turns.empty()) return insist("no_rope_layer_interval", number("no_rope_layer_interval", 4) == 4);
    for (int layer = 0; layer < info_.layers; ++layer)
      insist("no_rope_layers", (turns[layer] == 0) == (layer % 4 == 3));
  }

  // Gemma's last layer in each period sees everything; in other architectures all layers are alike.
  void describe_windows() {
    if (info_.window == 0) return;
    insist("use_sliding_window", !is_any({"qwen2", "qwen3", "qwen3moe", "qwen3vl", "smollm3"}));
    set("attention.sliding_window", int64_t{info_.window});
    if (architecture_ == "gpt-oss") return;
    if (!is_any({"gemma2", "gemma3"}))
      return insist("layer_types", info_.window_page_bytes == info_.page_bytes);

    const std::vector<std::string> types = settings_.texts("layer_types");
    const int64_t period = types.empty() ? settings_.integer("sliding_window_pattern", 1, INT32_MAX,
                                                             architecture_ == "gemma2" ? 2 : 6)
                                         : std::ranges::find(types, "full_attention") - types.begin() + 1;
    for (int layer = 0; layer < std::ssize(types); ++layer)
      insist("layer_types", (types[layer] == "full_attention") == ((layer + 1) % period == 0));
    set("attention.sliding_window_pattern", period);
  }

  void describe_rope() {
    set("rope.freq_base", rope_base(settings_));
    set("rope.dimension_count",
        static_cast<int64_t>(info_.head_width * number(rope_key("partial_rotary_factor"), 1)));
    const std::string type = settings_.text(rope_key("rope_type"), "default");
    if (type == "default" || type == "dynamic") return;  // which changes nothing within the context
    if (type == "linear") {
      set("rope.scaling.type", type);
      return set("rope.scaling.factor", number(rope_key("factor")));
    }
    if (architecture_ == "phi3" && type != "llama3") return describe_longrope();
    if (type == "yarn" && architecture_ != "gemma3") return describe_yarn();
    insist(rope_key("rope_type"), type == "llama3" && is_any({"llama", "granite"}));
  }

  void describe_yarn() {
    for (const auto& [name, usual] : {std::pair{"beta_fast", 32}, {"beta_slow", 1}})
      insist(rope_key(name), number(rope_key(name), usual) == usual);
    // llama.cpp truncates whatever this field says, as it does with its own files of gpt-oss.
    const bool truncates = settings_.flag(rope_key("truncate"), true);
    insist(rope_key("truncate"), truncates || architecture_ == "gpt-oss");
    if (architecture_ == "gpt-oss") set("rope.scaling.yarn_truncate", truncates);
    insist(rope_key("attention_factor"), !settings_.has(rope_key("attention_factor")));
    insist(rope_key("mscale"), number(rope_key("mscale"), 0) * number(rope_key("mscale_all_dim"), 0) == 0);
    const double stated = number("max_position_embeddings", info_.context);
    const double trained = number(rope_key("original_max_position_embeddings"), stated);
    set("rope.scaling.type", std::string("yarn"));
    set("rope.scaling.factor", number(rope_key("factor"), stated / trained));
    set("rope.scaling.original_context_length", static_cast<int64_t>(trained));
  }

  void describe_longrope() {
    const double trained = number(rope_key("original_max_position_embeddings"), 4096);
    const double factor = std::max(1.0, number(rope_key("factor"), info_.context / trained));
    set("rope.scaling.original_context_length", static_cast<int64_t>(trained));
    set("rope.scaling.attn_factor",
        number(rope_key("attention_factor"), std::sqrt(1 + std::log(factor) / std::log(trained))));
  }

  void describe_sampling() {
    const GenerationSettings generation = checkpoint_.generation_settings();
    for (const auto& [name, value] : {std::pair{"temp", generation.temperature},
                                      {"top_p", generation.top_p},
                                      {"min_p", generation.min_p},
                                      {"penalty_repeat", generation.repetition_penalty}}) {
      if (value) fields_.entries[fmt::format("general.sampling.{}", name)] = double{*value};
    }
    if (generation.top_k) fields_.entries["general.sampling.top_k"] = int64_t{*generation.top_k};
  }

  const Checkpoint& checkpoint_;
  Settings settings_ = checkpoint_.settings();
  const ModelInfo& info_;
  std::string_view architecture_;
  Metadata fields_;
};

}  // namespace

const gguf_names::Architecture& gguf_architecture(const Settings& settings) {
  const std::string type = settings.text("model_type");
  for (const gguf_names::Architecture& architecture : gguf_names::kArchitectures) {
    if (architecture.name.common == (type == "mistral" || type == "mixtral" ? "llama" : type) &&
        std::ranges::count(kWritten, architecture.name.stored) > 0)
      return architecture;
  }
  settings.refuse("model_type", "which Turing cannot write as GGUF; write a .tgate");
}

Metadata gguf_setting_fields(const Checkpoint& checkpoint, const ModelInfo& info) {
  return Fields(checkpoint, info).write();
}

std::vector<GgufTensor> gguf_rope_tensors(Settings settings, const ModelInfo& info) {
  if (settings.text(rope_key("rope_type"), "") == "llama3")
    settings.set("rope_frequency_divisors", llama3_divisors(settings, info));
  std::vector<GgufTensor> tensors;
  for (const auto& [stored, common] : gguf_names::kFactorTensors) {
    const std::vector<double> factors = settings.numbers(common);
    if (!factors.empty())
      tensors.push_back(gguf_vector(std::string(stored), {factors.begin(), factors.end()}));
  }
  return tensors;
}

}  // namespace turing
