#include "engine/parcels/model_stamp.hpp"

#include <map>
#include <utility>

#include "base/digest.hpp"
#include "formats/checkpoint.hpp"

namespace turing {
namespace {

// Fine-tuning and quantising both change nearly every row of the matrices that they touch.
std::string digest_weights(const Checkpoint& checkpoint, const ModelInfo& info) {
  std::map<std::string_view, ElementType> loaded;
  for (const MatrixUse& use : info.matrices) loaded.emplace(use.tensor, use.type);
  Digest digest;
  digest.add(checkpoint.settings().to_json());
  for (const auto& [name, tensor] : checkpoint.tensors()) {
    if (is_vision_name(name)) continue;
    if (const auto use = loaded.find(name); use != loaded.end()) {
      const MatrixSource matrix = tensor.matrix();
      std::vector<std::byte> row(matrix.row_bytes());
      matrix.read(matrix.rows / 2, 1, row.data());
      digest.add(name).add(turing::info(use->second).name).add_items(row);
    } else if (tensor.shape().size() == 1 && tensor.stored.type && tensor.stored.elements() > 0) {
      digest.add(name).add_items(tensor.floats());
    }
  }
  return spell_digest(digest.value());
}

// Sparsity is not among them: a pruned row never enters the prefix cache.
std::string spell_modes(const Settings& settings, const Modes& modes, int context) {
  std::string words = "kv " + modes.kv;
  if (modes.attention_budget > 0) words += fmt::format(", an attention budget of {}", modes.attention_budget);
  if (settings.text("rope_parameters.rope_type", "default") == "longrope") {
    const int trained = settings.integer("rope_parameters.original_max_position_embeddings", 1, INT32_MAX);
    words += fmt::format(", a context {} {}", context > trained ? "beyond" : "within", trained);
  }
  return words;
}

}  // namespace

ModelStamp stamp_model(const Checkpoint& checkpoint, const ModelInfo& info, int context, std::string name) {
  return {std::move(name), digest_weights(checkpoint, info),
          spell_modes(checkpoint.settings(), info.modes, context)};
}

std::string spell_digest(uint64_t digest) { return fmt::format("{:016x}", digest); }

}  // namespace turing
