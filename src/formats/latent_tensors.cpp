#include "formats/latent_tensors.hpp"

#include <cstring>

#include "base/error.hpp"

namespace turing {
namespace {

constexpr int kMaxHeadSetting = 1 << 12;  // of heads and their widths; families state tighter limits

// DeepSeek's own names for V4.
constexpr Spelling kDeepSeekV4Parts[] = {
    {"model.embed.", "model.embed_tokens."},
    {"model.head.", "lm_head."},
    {".hc_head_", ".hc_head."},
    {".hc_head.hc_", ".hc_head."},
    {".attn.", ".self_attn."},
    {".ffn.", ".mlp."},
    {".attn_norm.", ".input_layernorm."},
    {".ffn_norm.", ".post_attention_layernorm."},
    {".attn_sink$", ".sinks"},
    {".indexer.compressor.", ".compressor.indexer."},
    {".self_attn.indexer.", ".self_attn.compressor.indexer."},
    {".indexer.weights_proj.", ".indexer.scorer.weights_proj."},
    {".self_attn.norm.", ".self_attn.kv_norm."},
    {".compressor.norm.", ".compressor.kv_norm."},
    {".indexer.norm.", ".indexer.kv_norm."},
    {".ape$", ".position_bias"},
    {".wq_a.", ".q_a_proj."},
    {".wq_b.", ".q_b_proj."},
    {".q_norm.", ".q_a_norm."},
    {".wkv.", ".kv_proj."},
    {".wgate.", ".gate_proj."},
    {".wo_a.", ".o_a_proj."},
    {".wo_b.", ".o_b_proj."},
    {".gate.bias$", ".gate.e_score_correction_bias"},
    {".tid2eid$", ".tid2eid.weight"},
};

constexpr Spelling kGlmParts[] = {
    {".forget_gate.", "."},
    {".index_kpool_compress_gate$", ".index_kpool_compress_gate.weight"},
};

constexpr Spelling kStreamParts[] = {
    {".hc_attn_", ".attn_hc."}, {".hc_ffn_", ".ffn_hc."}, {".fn$", ".fn.weight"}};

std::vector<std::string> names_ending(const CheckpointContents& contents, std::string_view ending) {
  std::vector<std::string> names;
  for (const auto& [name, tensor] : contents.tensors) {
    if (name.ends_with(ending)) names.push_back(name);
  }
  return names;
}

// V4 stores a quantised module's scales as MODULE.scale.
void respell_scales(CheckpointContents& contents) {
  for (const std::string& name : names_ending(contents, ".scale")) {
    const std::string module = name.substr(0, name.rfind('.'));
    if (contents.tensors.contains(module + ".weight"))
      add_tensor(contents, module + ".weight_scale_inv", std::move(contents.tensors.extract(name).mapped()));
  }
}

void keep_language_model(CheckpointContents& contents) {
  Settings& settings = contents.settings;
  for (const char* outer : {"text_config.model_type", "text_config.tie_word_embeddings"})
    settings.erase_all(outer);
  settings.rename_all("text_config.", "");
  settings.erase_all("vision_config.");
  erase_tensors(contents, "model.visual.");
  contents.image_obstacle = kGlmImageObstacle;
}

// One of the two maps in each head's share of `whole`, for all heads end to end.
struct HeadMaps {
  Tensor whole;
  int heads;
  int first_row;
  int rows;
  bool transposes;

  MatrixSource operator()() const {
    const MatrixSource source = whole.matrix();
    std::vector<MatrixSource> maps;
    for (int head = 0; head < heads; ++head) {
      MatrixSource map = slice_rows(source, head * (source.rows / heads) + first_row, rows);
      maps.push_back(transposes ? transpose(convert(map, type(), printable(whole.stored.name)))
                                : std::move(map));
    }
    const int each = maps[0].rows;
    return {type(), heads * each, maps[0].columns, [maps, each](int row, int count, std::byte* out) {
              for (const int end = row + count; row < end;) {
                const int run = std::min(end - row, each - row % each);
                maps[row / each].read(row % each, run, out);
                row += run;
                out += run * maps[0].row_bytes();
              }
            }};
  }

  ElementType type() const {
    return transposes && is_quantised(whole.type()) ? ElementType::kF32 : whole.type();
  }

  Tensor tensor() const {
    const int64_t rank = whole.stored.shape[1];
    Tensor maps{.stored = whole.stored, .gather = *this};
    maps.stored.shape = transposes ? Shape{heads * rank, rows} : Shape{heads * rows, rank};
    maps.stored.type = type();
    maps.stored.type_name = info(type()).name;
    return maps;
  }
};

void split_maps(CheckpointContents& contents) {
  constexpr std::string_view kEnding = "kv_b_proj.weight";
  for (const std::string& name : names_ending(contents, kEnding)) {
    const auto size = [&](const char* key) { return contents.settings.integer(key, 1, kMaxHeadSetting); };
    const int heads = size("num_attention_heads"), keys = size("qk_nope_head_dim"),
              values = size("v_head_dim");
    const Tensor whole = std::move(contents.tensors.extract(name).mapped());
    whole.type();
    if (const Shape shape{heads * (keys + values), size("kv_lora_rank")}; whole.shape() != shape) {
      fail("tensor {} has shape {}, but the model's settings call for {}", printable(whole.stored.name),
           format_shape(whole.shape()), format_shape(shape));
    }
    const std::string module = name.substr(0, name.size() - kEnding.size());
    add_tensor(contents, module + "k_b_proj.weight", HeadMaps{whole, heads, 0, keys, true}.tensor());
    add_tensor(contents, module + "v_b_proj.weight", HeadMaps{whole, heads, keys, values, false}.tensor());
  }
}

template <class Integer>
void read_as_floats(Tensor& table) {
  table.stored.type = ElementType::kF32;
  table.gather = [stored = table.stored] {
    const auto read = [stored](int first, int count, std::byte* out) {
      std::vector<Integer> integers(count);
      stored.file->read(stored.offset + first * sizeof(Integer), std::as_writable_bytes(std::span(integers)));
      const std::vector<float> floats(integers.begin(), integers.end());
      std::memcpy(out, floats.data(), floats.size() * sizeof(float));
    };
    return MatrixSource{ElementType::kF32, static_cast<int>(stored.elements()), 1, read};
  };
}

}  // namespace

void respell_tensors(CheckpointContents& contents, std::span<const Spelling> parts) {
  for (auto tensors = std::exchange(contents.tensors, {}); !tensors.empty();) {
    auto entry = tensors.extract(tensors.begin());
    std::string& name = entry.key();
    for (auto [part, common] : parts) {
      const bool ends = part.ends_with('$');
      part.remove_suffix(ends ? 1 : 0);
      if (const size_t at = name.rfind(part); ends ? name.ends_with(part) : at != std::string::npos)
        name.replace(at, part.size(), common);
    }
    add_tensor(contents, name, std::move(entry.mapped()));
  }
}

void read_integers_as_floats(Tensor& tensor) {
  if (tensor.stored.type_name == "I32") read_as_floats<int32_t>(tensor);
  if (tensor.stored.type_name == "I64") read_as_floats<int64_t>(tensor);
}

void reshape_latent_tensors(CheckpointContents& contents) {
  split_maps(contents);
  for (auto& [name, tensor] : contents.tensors) {
    const bool is_table = name.ends_with(".tid2eid.weight");
    if (!is_table && !name.ends_with(".position_bias") && !name.ends_with("_compress_ape")) continue;
    if (tensor.stored.type && is_quantised(*tensor.stored.type) && tensor.stored.shape.size() == 2)
      tensor.gather = [rows = tensor] { return rows.matrix(); };  // llama.cpp quantises V4's biases too
    tensor.stored.shape = {tensor.stored.elements()};
    if (is_table) read_integers_as_floats(tensor);
  }
}

void respell_latent_folder(CheckpointContents& contents) {
  const std::string model_type = contents.settings.text("model_type");
  if (model_type == "deepseek_v4") {
    respell_scales(contents);
    respell_tensors(contents, kDeepSeekV4Parts);
  } else if (model_type == "glm5_next") {
    keep_language_model(contents);
    respell_tensors(contents, kGlmParts);
  } else {
    return;
  }
  respell_tensors(contents, kStreamParts);
}

}  // namespace turing
