#include "formats/hugging_face_vision.hpp"

#include <algorithm>
#include <cstring>

#include "base/file.hpp"
#include "formats/decode.hpp"

namespace turing {
namespace {

struct Wrapper {
  std::string_view model_type;
  std::string_view vision_family;
  std::string_view text_type;  // unless its text_config says
};

constexpr Wrapper kWrappers[] = {
    {"gemma3", "gemma3", "gemma3_text"},       {"idefics3", "idefics3", "llama"},
    {"qwen3_5", "qwen3_vl", "qwen3_5_text"},   {"qwen3_5_moe", "qwen3_vl", "qwen3_5_moe_text"},
    {"qwen3_vl", "qwen3_vl", "qwen3_vl_text"}, {"qwen3_vl_moe", "qwen3_vl", "qwen3_vl_moe_text"},
    {"smolvlm", "idefics3", "llama"},
};

// A nested configuration leaves out whatever equals transformers' default.
constexpr std::pair<const char*, int64_t> kLlamaSizes[] = {
    {"vocab_size", 32000}, {"max_position_embeddings", 2048}, {"num_hidden_layers", 32},
    {"hidden_size", 4096}, {"intermediate_size", 11008},      {"num_attention_heads", 32},
};

// The longer of two that begin alike comes first.
constexpr std::string_view kVisionModules[] = {"vision_tower.vision_model.", "vision_tower.", "vision_model.",
                                               "multi_modal_projector.",     "connector.",    "visual."};

std::optional<std::string_view> within_module(std::string_view name) {
  if (name.starts_with("model.")) name.remove_prefix(name.find('.') + 1);
  for (const std::string_view module : kVisionModules) {
    if (name.starts_with(module)) return name.substr(module.size());
  }
  return std::nullopt;
}

// transformers 5 saves the image processor inside processor_config.json, and prefers that.
void read_processor(Settings& config, const std::filesystem::path& folder) {
  if (is_present(folder / "preprocessor_config.json"))
    config.adopt(read_json_settings(folder, "preprocessor_config.json"), "processor.");
  if (is_present(folder / "processor_config.json")) {
    config.adopt(read_json_settings(folder, "processor_config.json"), "processor.");
    config.rename_all("processor.image_processor.", "processor.");
  }
  config.rename("processor.min_pixels", "processor.size.shortest_edge");
  config.rename("processor.max_pixels", "processor.size.longest_edge");
}

}  // namespace

bool wraps_language_model(std::string_view model_type) {
  return std::ranges::count(kWrappers, model_type, &Wrapper::model_type) > 0;
}

void read_vision_settings(Settings& config, const std::filesystem::path& folder) {
  const auto* wrapper = std::ranges::find(kWrappers, config.text("model_type"), &Wrapper::model_type);
  if (wrapper == std::end(kWrappers)) return;
  config.rename("eos_token_id", "text_config.eos_token_id");
  if (config.flag("tie_word_embeddings", false))
    config.rename("tie_word_embeddings", "text_config.tie_word_embeddings");
  config.assume("text_config.model_type", std::string(wrapper->text_type));
  config.rename_all("text_config.", "");
  if (config.text("model_type") == "llama") {
    for (const auto& [key, size] : kLlamaSizes) config.assume(key, size);
  }
  config.set("vision_family", std::string(wrapper->vision_family));
  read_processor(config, folder);
}

bool is_vision_tensor(std::string_view stored_name) { return within_module(stored_name).has_value(); }

std::optional<std::pair<std::string, Tensor>> vision_tensor(StoredTensor stored) {
  const std::string name(within_module(stored.name).value_or(""));
  if (name.starts_with("head.") || name.ends_with("position_ids")) return std::nullopt;
  const Shape shape = stored.shape;
  if (name == "mm_input_projection_weight")
    return {{"vision.mm_input_projection.weight", {std::move(stored), true}}};
  if (name == "patch_embed.proj.weight" && shape.size() == 5 && shape[2] <= INT32_MAX)
    return {{"vision." + name, sum_of_frames(std::move(stored), static_cast<int>(shape[2]))}};
  if (name == "embeddings.patch_embedding.weight" && shape.size() == 4)
    stored.shape = {shape[0], stored.elements() / shape[0]};
  if (name == "embeddings.position_embedding.weight" || name == "pos_embed.weight")
    stored.shape = {stored.elements()};
  return {{"vision." + name, {std::move(stored)}}};
}

Tensor sum_of_frames(StoredTensor stored, int frames) {
  const int64_t rows = stored.shape[0], stored_columns = stored.elements() / rows;
  stored.shape = {rows, stored_columns};
  const Tensor filters{stored};
  Tensor sum{.stored = std::move(stored)};
  sum.stored.shape[1] /= frames;
  sum.stored.type = ElementType::kF32;
  sum.gather = [filters, frames] {
    const MatrixSource source = filters.matrix();
    const int columns = source.columns / frames, area = columns / 3;
    const auto read = [=](int first_row, int count, std::byte* out) {
      std::vector<std::byte> bytes(source.row_bytes());
      std::vector<float> values(source.columns), sums;
      for (int row = 0; row < count; ++row) {
        source.read(first_row + row, 1, bytes.data());
        decode(source.type, bytes.data(), values);
        sums.assign(columns, 0);
        for (int i = 0; i < source.columns; ++i) sums[i / (frames * area) * area + i % area] += values[i];
        std::memcpy(out + row * sums.size() * sizeof(float), sums.data(), sums.size() * sizeof(float));
      }
    };
    return MatrixSource{ElementType::kF32, source.rows, columns, read};
  };
  return sum;
}

}  // namespace turing
