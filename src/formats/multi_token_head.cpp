#include "formats/multi_token_head.hpp"

#include <algorithm>

#include "base/error.hpp"

namespace turing {
namespace {

constexpr int kMaxLayers = 1 << 10;

constexpr std::string_view kTypesWithHeads[] = {"deepseek_v3", "glm5_next", "qwen3_5_moe_text",
                                                "qwen3_5_text", "qwen3_next"};

// How names start as stored, with "{}" for the layer, and then in common. The first that fits counts.
constexpr std::pair<std::string_view, std::string_view> kStarts[] = {
    {"model.mtp.pre_fc_norm_embedding.", "model.enorm."},
    {"model.mtp.pre_fc_norm_hidden.", "model.hnorm."},
    {"model.mtp.fc.", "model.eh_proj."},
    {"model.mtp.norm.", "model.norm."},
    {"model.mtp.layers.0.", "model.layers.0."},
    {"blk.{}.nextn.enorm.", "model.enorm."},
    {"blk.{}.nextn.hnorm.", "model.hnorm."},
    {"blk.{}.nextn.eh_proj.", "model.eh_proj."},
    {"blk.{}.nextn.shared_head_norm.", "model.norm."},
    {"model.layers.{}.enorm.", "model.enorm."},
    {"model.layers.{}.hnorm.", "model.hnorm."},
    {"model.layers.{}.eh_proj.", "model.eh_proj."},
    {"model.layers.{}.shared_head.norm.", "model.norm."},
    {"model.layers.{}.shared_head.head.", ""},  // these two are copies of the model's
    {"model.layers.{}.embed_tokens.", ""},
    {"model.layers.{}.", "model.layers.0."},
};

}  // namespace

void find_multi_token_head(CheckpointContents& contents, AdaptTensors adapt) {
  if (std::ranges::count(kTypesWithHeads, contents.settings.text("model_type")) == 0) return;
  // GGUF counts a head among the layers.
  const int stored = contents.settings.integer("num_hidden_layers", 1, kMaxLayers);
  const int layer = stored - contents.settings.integer("gguf.nextn_predict_layers", 0, stored - 1, 0);
  const bool is_marked = contents.tensors.contains(fmt::format("model.layers.{}.enorm.weight", layer)) ||
                         contents.tensors.contains(fmt::format("blk.{}.nextn.eh_proj.weight", layer));
  CheckpointContents head{.settings = contents.settings};
  std::vector<std::string> earlier;
  for (const auto& [pattern, common] : kStarts) {
    if (!is_marked && !pattern.starts_with("model.mtp.")) continue;
    const std::string start = fmt::format(fmt::runtime(pattern), layer);
    for (auto at = contents.tensors.lower_bound(start);
         at != contents.tensors.end() && at->first.starts_with(start); ++at) {
      const auto fits = [&](const std::string& other) { return at->first.starts_with(other); };
      if (common.empty() || std::ranges::any_of(earlier, fits)) continue;
      head.tensors.emplace(std::string(common) + at->first.substr(start.size()), at->second);
    }
    earlier.push_back(start);
  }
  if (head.tensors.empty()) return;
  head.settings.set("num_hidden_layers", int64_t{1});
  head.settings.erase_all("gguf.nextn_predict_layers");
  contents.read_head = [head = std::move(head), adapt = std::move(adapt)] {
    CheckpointContents adapted = head;
    adapt(adapted);
    return std::move(adapted.tensors);
  };
}

}  // namespace turing
