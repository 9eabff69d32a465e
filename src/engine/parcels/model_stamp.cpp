#include "engine/parcels/model_stamp.hpp"

#include <algorithm>
#include <map>
#include <ranges>
#include <utility>

#include "base/digest.hpp"
#include "base/text.hpp"
#include "formats/checkpoint.hpp"

namespace turing {
namespace {

// The type and the middle row, as they are loaded.
uint64_t digest_sample(const Checkpoint& checkpoint, const MatrixUse& use) {
  const MatrixSource matrix =
      convert(checkpoint.tensors().at(use.tensor).matrix(), use.type, printable(use.tensor));
  std::vector<std::byte> row(matrix.row_bytes());
  matrix.read(matrix.rows / 2, 1, row.data());
  return Digest().add(info(use.type).name).add_items(row).value();
}

std::string digest_weights(const Checkpoint& checkpoint, const ModelInfo& info) {
  Digest digest;
  digest.add(checkpoint.settings().to_json()).add(digest_matrices(checkpoint, info));
  for (const auto& [name, tensor] : checkpoint.tensors()) {
    if (!is_vision_name(name) && tensor.shape().size() == 1 && tensor.stored.type &&
        tensor.stored.elements() > 0)
      digest.add(name).add_items(tensor.floats());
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

// Fine-tuning and quantising both change nearly every row of the matrices that they touch.
std::string digest_matrices(const Checkpoint& checkpoint, const ModelInfo& info) {
  std::map<std::string_view, uint64_t> samples;
  for (const MatrixUse& use : info.matrices) {
    if (!is_vision_name(use.tensor) && !samples.contains(use.tensor))
      samples.emplace(use.tensor, digest_sample(checkpoint, use));
  }
  // A head that only repeats the embedding is in some files of a model and not in others.
  const auto head = samples.find("lm_head.weight");
  if (head != samples.end() && std::ranges::count(std::views::values(samples), head->second) > 1)
    samples.erase(head);
  Digest digest;
  for (const auto& [name, sample] : samples) digest.add(name).add(spell_digest(sample));
  return spell_digest(digest.value());
}

std::string spell_digest(uint64_t digest) { return fmt::format("{:016x}", digest); }

}  // namespace turing
