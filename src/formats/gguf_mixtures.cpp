#include "formats/gguf_mixtures.hpp"

#include "formats/gguf_names.hpp"

namespace turing::gguf_names {
namespace {

// The first Mixtral files have tensors such as blk.0.ffn_gate.7.weight, one for each expert.
std::optional<std::string> lone_expert_name(std::string_view name) {
  constexpr std::string_view kLeaf = ".weight";
  if (!name.starts_with("blk.") || !name.ends_with(kLeaf)) return std::nullopt;
  const std::string_view module = name.substr(0, name.size() - kLeaf.size());
  const size_t dot = module.rfind('.');
  std::optional<std::string> common =
      to_common(kLlamaTensors, fmt::format("{}_exps{}", module.substr(0, dot), kLeaf));
  if (common) common->insert(common->rfind('.', common->size() - kLeaf.size() - 1), module.substr(dot));
  return common;
}

}  // namespace

void adapt_llama(CheckpointContents& contents) {
  if (contents.settings.integer("num_local_experts", 0, INT32_MAX, 0) == 0) return;
  contents.settings.set("model_type", std::string("mixtral"));
  for (auto at = contents.tensors.begin(); at != contents.tensors.end();) {
    const std::optional<std::string> common = lone_expert_name(at->first);
    if (!common) {
      ++at;
      continue;
    }
    add_tensor(contents, *common, std::move(at->second));
    at = contents.tensors.erase(at);
  }
}

void adapt_qwen3_moe(CheckpointContents& contents) {
  Settings& settings = contents.settings;
  settings.set("norm_topk_prob", true);
  if (settings.has("moe_intermediate_size")) return;
  settings.set("moe_intermediate_size",
               int64_t{settings.integer("intermediate_size", 1, INT32_MAX) /
                       settings.integer("num_experts_per_tok", 1, INT32_MAX)},
               "the width of an expert");
}

// The first files had no field for this, which is false in every published model.
void adapt_gpt_oss(CheckpointContents& contents) {
  unless_stated(contents.settings, "rope_parameters.truncate", false);
}

}  // namespace turing::gguf_names
