#include "convert/gguf_export.hpp"

#include <algorithm>
#include <map>

#include "convert/gguf_settings.hpp"
#include "text/tokenizer/gguf_fields.hpp"

namespace turing {
namespace {

constexpr int64_t kQuantisationVersion = 2;

// What describes the file that is read, and not its model.
constexpr std::string_view kFileFields[] = {"split.", "quantize.", "general.alignment",
                                            "general.quantized_by"};

Metadata describe_anew(const Conversion& conversion, const ModelInfo& info) {
  Metadata fields = gguf_setting_fields(conversion.checkpoint, info);
  std::vector<Token> end_tokens = conversion.checkpoint.generation_settings().end_tokens;
  end_tokens.insert(end_tokens.end(), conversion.text.end_tokens.begin(), conversion.text.end_tokens.end());
  const NamedFiles& held = conversion.checkpoint.text_files();
  const NamedFiles files = held.empty() ? open_text_files(conversion.source) : held;
  Metadata text = gguf_text_fields(*files.at("tokenizer.json"), conversion.text, info.vocabulary, end_tokens);
  fields.entries.merge(text.entries);
  fields.entries["general.name"] = conversion.name;
  return fields;
}

Metadata describe(const Conversion& conversion, const ModelInfo& info) {
  const Checkpoint& checkpoint = conversion.checkpoint;
  if (info.task != Task::kGenerate) fail("only models that write text are converted to GGUF; write a .tgate");
  Metadata fields =
      checkpoint.gguf_metadata() != nullptr ? *checkpoint.gguf_metadata() : describe_anew(conversion, info);
  std::erase_if(fields.entries, [](const auto& entry) {
    return std::ranges::any_of(kFileFields,
                               [&](std::string_view start) { return entry.first.starts_with(start); });
  });
  fields.entries["general.quantization_version"] = kQuantisationVersion;
  const auto changes = [&](const MatrixUse& use) {
    return use.type != checkpoint.tensors().at(use.tensor).type();
  };
  if (std::ranges::any_of(info.matrices, changes))
    fields.entries["general.file_type"] = int64_t{checkpoint.quant_mix()->gguf_number};
  return fields;
}

// From transformers' name for each module that the architecture can have.
std::map<std::string, std::string> module_names(const gguf_names::Architecture& architecture, int layers) {
  std::map<std::string, std::string> names;
  for (const auto& [stored, common] : architecture.tensors) {
    for (int layer = 0; layer < layers; ++layer)
      names[fmt::format(fmt::runtime(common), layer)] = fmt::format(fmt::runtime(stored), layer);
  }
  return names;
}

// The matrices, each once. Some tied models store their head too, which counts only if it differs.
std::vector<MatrixUse> list_matrices(const Checkpoint& checkpoint, const ModelInfo& info) {
  std::vector<MatrixUse> matrices;
  for (const MatrixUse& use : info.matrices) {
    if (matrices.empty() || matrices.back().tensor != use.tensor) matrices.push_back(use);
  }
  const auto head = checkpoint.tensors().find("lm_head.weight");
  if (head == checkpoint.tensors().end() || std::ranges::count(matrices, head->first, &MatrixUse::tensor) > 0)
    return matrices;
  const MatrixUse& embedding = matrices.front();
  if (!same_numbers(checkpoint.tensors().at(embedding.tensor).matrix(), head->second.matrix()))
    matrices.push_back({head->first, embedding.type, nullptr});
  return matrices;
}

// AWQ, GPTQ and FP8 have no counterpart, so they are treated as floats.
ElementType type_to_write(ElementType loaded, const QuantMix* mix, int columns) {
  if (gguf_has_type(loaded)) return loaded;
  return mix == nullptr ? ElementType::kF16
                        : mix->type_for(Sensitivity::kOrdinary, ElementType::kF16, columns);
}

std::vector<GgufTensor> list_tensors(const Checkpoint& checkpoint, const ModelInfo& info) {
  const gguf_names::Architecture& architecture = gguf_architecture(checkpoint.settings());
  const std::map<std::string, std::string> modules = module_names(architecture, info.layers);
  const auto gguf_name = [&](const std::string& name) {
    return modules.at(name.substr(0, name.rfind('.'))) + name.substr(name.rfind('.'));
  };
  const auto paired = [&](const std::string& name, const MatrixSource& rows) {
    const bool is_turned =
        name.find(".attn_q.") != std::string::npos || name.find(".attn_k.") != std::string::npos;
    return is_turned && architecture.interleaves_rotary_pairs ? interleave_pairs(rows, info.head_width)
                                                              : rows;
  };

  std::vector<GgufTensor> tensors = gguf_rope_tensors(checkpoint.settings(), info);
  for (const auto& [common, tensor] : checkpoint.tensors()) {
    if (tensor.shape().size() != 1) continue;
    const std::string name = gguf_name(common);
    std::vector<float> values = tensor.floats();
    if (name.ends_with("norm.weight")) {
      for (float& value : values) value += architecture.norm_offset;
    }
    tensors.push_back(gguf_vector(name, std::move(values)));
    tensors.back().rows = paired(name, tensors.back().rows);
  }
  for (const MatrixUse& use : list_matrices(checkpoint, info)) {
    const Tensor& tensor = checkpoint.tensors().at(use.tensor);
    const std::string name = gguf_name(use.tensor);
    const MatrixSource stored = paired(name, tensor.matrix());
    const ElementType type = type_to_write(use.type, checkpoint.quant_mix(), stored.columns);
    tensors.push_back(
        {name, tensor.shape(), convert(stored, type, printable(tensor.stored.name), tensor.importance)});
  }
  return tensors;
}

}  // namespace

void check_gguf_export(const Conversion& conversion) {
  describe(conversion, describe_model(conversion.checkpoint));
}

void export_gguf(const Conversion& conversion, AtomicFile& file) {
  const ModelInfo info = describe_model(conversion.checkpoint);
  const Metadata fields = describe(conversion, info);
  write_gguf(file, fields, list_tensors(conversion.checkpoint, info), conversion.threads,
             conversion.on_progress);
}

}  // namespace turing
