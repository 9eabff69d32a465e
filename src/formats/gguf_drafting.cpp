#include "formats/gguf_drafting.hpp"

#include "formats/readers.hpp"

namespace turing::gguf_names {
namespace {

constexpr int kMaxGgufLayers = 1 << 10;

}  // namespace

int drop_drafting_layers(CheckpointContents& contents) {
  Settings& settings = contents.settings;
  const auto& tensors = contents.tensors;
  const int stored = settings.integer("num_hidden_layers", 1, kMaxGgufLayers);
  const int layers = stored - settings.integer("gguf.nextn_predict_layers", 0, stored - 1, 0);
  settings.erase_all("gguf.nextn_predict_layers");
  // Some files state their number, but neither hold nor count them.
  if (tensors.contains(fmt::format("model.layers.{}.input_layernorm.weight", layers)) &&
      !tensors.contains(fmt::format("blk.{}.nextn.eh_proj.weight", layers)))
    return stored;

  settings.set("num_hidden_layers", int64_t{layers});
  for (int layer = layers; layer < stored; ++layer) {
    erase_tensors(contents, fmt::format("model.layers.{}.", layer));
    erase_tensors(contents, fmt::format("blk.{}.", layer));
  }
  return layers;
}

}  // namespace turing::gguf_names
