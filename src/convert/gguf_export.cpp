#include "convert/gguf_export.hpp"

#include <algorithm>

#include "convert/gguf_settings.hpp"
#include "formats/stacked_experts.hpp"
#include "text/tokenizer/gguf_fields.hpp"

namespace turing {
namespace {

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
  gguf_architecture(checkpoint.settings());
  Metadata fields =
      checkpoint.gguf_metadata() != nullptr ? *checkpoint.gguf_metadata() : describe_anew(conversion, info);
  std::erase_if(fields.entries, [](const auto& entry) {
    return std::ranges::any_of(kFileFields,
                               [&](std::string_view start) { return entry.first.starts_with(start); });
  });
  fields.entries["general.quantization_version"] = kQuantisationVersion;
  const auto changes = [&](const MatrixUse& use) {
    return !is_vision_name(use.tensor) && use.type != checkpoint.tensors().at(use.tensor).type();
  };
  if (std::ranges::any_of(info.matrices, changes))
    fields.entries["general.file_type"] = int64_t{checkpoint.quant_mix()->gguf_number};
  return fields;
}

// AWQ, GPTQ and FP8 have no counterpart, so they are treated as floats.
ElementType type_to_write(ElementType loaded, const QuantMix* mix, int columns) {
  if (gguf_has_type(loaded)) return loaded;
  return mix == nullptr ? ElementType::kF16
                        : mix->type_for(Sensitivity::kOrdinary, ElementType::kF16, columns);
}

// Each stack's tensors, by their common names, in the order of its experts.
using Stacks = std::map<std::string, std::vector<std::string>>;

Stacks list_stacks(const Checkpoint& checkpoint) {
  Stacks stacks;
  for (const auto& [name, tensor] : checkpoint.tensors()) {
    const std::optional<StackPlace> place = place_in_stack(name);
    if (!place) continue;
    std::vector<std::string>& experts = stacks[place->stack];
    experts.resize(std::max<size_t>(experts.size(), place->expert + 1));
    experts[place->expert] = name;
  }
  return stacks;
}

// `first` is how its first expert is used, and all are alike.
GgufTensor stacked_matrices(std::string name, const std::vector<std::string>& experts,
                            const Checkpoint& checkpoint, const MatrixUse& first) {
  const auto matrix = [experts, &checkpoint, type = first.type](int expert) {
    const MatrixUse use{experts[expert], type};
    return gguf_matrix("", checkpoint.tensors().at(use.tensor).matrix(), checkpoint, use).rows;
  };
  MatrixSource sizes = matrix(0);
  sizes.read = nullptr;  // or it would keep what its twin reads
  return {std::move(name), {std::ssize(experts), first.rows, first.columns}, sizes, matrix};
}

GgufTensor stacked_vectors(std::string name, const std::vector<std::string>& experts,
                           const Checkpoint& checkpoint) {
  std::vector<float> all;
  for (const std::string& expert : experts) {
    const std::vector<float> own = checkpoint.tensors().at(expert).floats();
    all.insert(all.end(), own.begin(), own.end());
  }
  GgufTensor stack = gguf_vector(std::move(name), std::move(all));
  stack.shape = {std::ssize(experts), stack.shape[0] / std::ssize(experts)};
  return stack;
}

std::vector<GgufTensor> list_tensors(const Checkpoint& checkpoint, const ModelInfo& info) {
  const gguf_names::Architecture& architecture = gguf_architecture(checkpoint.settings());
  const auto gguf_name = [&](const std::string& name) {
    return gguf_names::to_stored(architecture.tensors, name).value();
  };
  const auto paired = [&](const std::string& name, const MatrixSource& rows) {
    const bool is_turned =
        name.find(".attn_q.") != std::string::npos || name.find(".attn_k.") != std::string::npos;
    return is_turned && architecture.interleaves_rotary_pairs ? interleave_pairs(rows, info.head_width)
                                                              : rows;
  };

  std::vector<GgufTensor> tensors = gguf_rope_tensors(checkpoint.settings(), info);
  const Stacks stacks = list_stacks(checkpoint);
  for (const auto& [stack, experts] : stacks) {
    if (stack.ends_with(".bias")) tensors.push_back(stacked_vectors(gguf_name(stack), experts, checkpoint));
  }
  for (const auto& [common, tensor] : checkpoint.tensors()) {
    if (tensor.shape().size() != 1 || is_vision_name(common) || place_in_stack(common)) continue;
    const std::string name = gguf_name(common);
    std::vector<float> values = tensor.floats();
    if (name.ends_with("norm.weight")) {
      for (float& value : values) value += architecture.norm_offset;
    }
    tensors.push_back(gguf_vector(name, std::move(values)));
    tensors.back().rows = paired(name, tensors.back().rows);
  }
  for (MatrixUse use : info.matrices) {
    if (is_vision_name(use.tensor)) continue;
    if (const std::optional<StackPlace> place = place_in_stack(use.tensor)) {
      if (place->expert == 0)
        tensors.push_back(
            stacked_matrices(gguf_name(place->stack), stacks.at(place->stack), checkpoint, use));
      continue;
    }
    const std::string name = gguf_name(use.tensor);
    if (name == tensors.back().name) continue;  // another part of a fused matrix
    // llama.cpp would round a router's input to the type of its weights.
    if (name.ends_with("ffn_gate_inp.weight")) use.type = ElementType::kF32;
    tensors.push_back(
        gguf_matrix(name, paired(name, checkpoint.tensors().at(use.tensor).matrix()), checkpoint, use));
  }
  return tensors;
}

}  // namespace

GgufTensor gguf_matrix(std::string name, const MatrixSource& rows, const Checkpoint& checkpoint,
                       const MatrixUse& use) {
  const Tensor& tensor = checkpoint.tensors().at(use.tensor);
  const ElementType type = type_to_write(use.type, checkpoint.quant_mix(), rows.columns);
  return {std::move(name), tensor.shape(),
          convert(rows, type, printable(tensor.stored.name), tensor.importance)};
}

void check_gguf_export(const Conversion& conversion) {
  describe(conversion, describe_model(conversion.checkpoint));
}

void export_gguf(const Conversion& conversion, AtomicFile& file) {
  const ModelInfo info = describe_as_loaded(conversion.checkpoint);
  const Metadata fields = describe(conversion, info);
  write_gguf(file, fields, list_tensors(conversion.checkpoint, info), conversion.threads,
             conversion.on_progress);
}

}  // namespace turing
