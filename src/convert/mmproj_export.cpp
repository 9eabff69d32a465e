#include "convert/mmproj_export.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "convert/gguf_export.hpp"
#include "convert/gguf_settings.hpp"
#include "formats/gguf_projector_names.hpp"
#include "models/blocks/mlp.hpp"

namespace turing {
namespace {

using namespace gguf_names;

// Sizes are taken from the tensors, since a config.json leaves out whatever equals its default.
class Projector {
 public:
  explicit Projector(const Conversion& conversion)
      : conversion_(conversion),
        info_(describe_model(checkpoint_)),
        vision_(info_.vision.value()),
        type_(*std::ranges::find(kProjectorTypes, vision_.family,
                                 [](const ProjectorType& type) { return type.name.common; })),
        width_(tensor(kPatchFilters).shape()[0]),
        patch_(std::lround(std::sqrt(tensor(kPatchFilters).shape()[1] / 3))) {}

  Metadata fields() const {
    Metadata fields{{{"general.architecture", std::string(kProjectorArchitecture)},
                     {"general.type", std::string("mmproj")},
                     {"general.name", conversion_.name},
                     {"general.quantization_version", kQuantisationVersion},
                     {"clip.has_vision_encoder", true},
                     {"clip.projector_type", std::string(type_.name.stored)},
                     {"clip.use_gelu", true}}};
    Metadata vision = encoder_fields();
    vision.entries.merge(processor_fields().entries);
    for (auto& [name, value] : vision.entries)
      fields.entries[std::string(kVisionPrefix) + name] = std::move(value);
    return fields;
  }

  std::vector<GgufTensor> tensors() const {
    std::vector<GgufTensor> tensors;
    for (const auto& [common, tensor] : checkpoint_.tensors()) {
      if (!is_vision_name(common)) continue;
      const std::string name = stored_name(common);
      if (name == kPatchFilters) {
        add_filters(tensor, tensors);
      } else if (name == kGemmaProjection) {
        const MatrixSource rows = transpose(convert(tensor.matrix(), ElementType::kF32, common));
        tensors.push_back({name, {rows.rows, rows.columns}, rows});
      } else if (tensor.shape().size() == 2) {
        tensors.push_back(gguf_matrix(name, tensor.matrix(), checkpoint_,
                                      *std::ranges::find(info_.matrices, common, &MatrixUse::tensor)));
      } else {
        tensors.push_back(vector(name, tensor));
      }
    }
    return tensors;
  }

 private:
  bool is_qwen() const { return vision_.family == "qwen3_vl"; }

  const Tensor& tensor(std::string_view stored) const {
    return checkpoint_.tensors().at(to_common(type_.tensors, stored).value());
  }

  void insist(std::string_view key, bool holds) const {
    if (!holds) settings_.refuse(key, "which an mmproj file cannot express; a .tgate can");
  }

  int64_t count_layers() const {
    int64_t layers = 0;
    while (checkpoint_.tensors().contains(
        to_common(type_.tensors, fmt::format("v.blk.{}.ln1.weight", layers)).value()))
      ++layers;
    return layers;
  }

  Metadata encoder_fields() const {
    const char* const activation = "vision_config.hidden_act";
    insist(activation, read_activation(settings_, "gelu_pytorch_tanh", activation) == Activation::kGeluTanh);
    const int64_t hidden = tensor("v.blk.0.ffn_up.weight").shape()[0];
    // llama.cpp would take a square MLP for one of the first converters', whose two names are swapped.
    insist("vision_config.intermediate_size", is_qwen() || hidden != width_);
    const int64_t positions = tensor(kPatchPositions).shape()[0] / width_;
    const int64_t side = std::lround(std::sqrt(positions)), merge = vision_.token_pixels / patch_;
    insist("vision_config.num_position_embeddings", side * side == positions);
    const int heads = settings_.integer("vision_config.num_attention_heads", 1, INT32_MAX,
                                        vision_.family == "gemma3" ? 12 : 16);
    const double epsilon = is_qwen() ? 1e-6 : settings_.number("vision_config.layer_norm_eps", 0, 1, 1e-6);
    if (is_qwen()) {
      insist("vision_config.spatial_merge_size", merge == 2);
      const char* const theta = "vision_config.rope_parameters.rope_theta";
      insist(theta, settings_.number(theta, 0, kAny, 1e4) == 1e4);
    }
    return {
        {{"embedding_length", width_},
         {"feed_forward_length", hidden},
         {"block_count", count_layers()},
         {"attention.head_count", int64_t{settings_.integer("vision_config.num_heads", 1, INT32_MAX, heads)}},
         {"attention.layer_norm_epsilon", epsilon},
         {"image_size", side * patch_},
         {"patch_size", patch_},
         {"projection_dim", int64_t{info_.width}},
         {is_qwen() ? "spatial_merge_size" : "projector.scale_factor", merge}}};
  }

  Metadata processor_fields() const {
    for (const char* key : {"processor.do_resize", "processor.do_rescale", "processor.do_normalize",
                            "processor.do_image_splitting"})
      insist(key, settings_.flag(key, true));
    insist("processor.do_pan_and_scan", !settings_.flag("processor.do_pan_and_scan", false));
    insist("processor.resample",
           settings_.integer("processor.resample", 0, INT32_MAX, type_.resample) == type_.resample);
    insist("processor.rescale_factor",
           std::abs(255 * settings_.number("processor.rescale_factor", 0, kAny, 1 / 255.0) - 1) < 1e-6);

    Metadata fields;
    for (const std::string name : {"image_mean", "image_std"}) {
      if (!settings_.has("processor." + name))
        settings_.refuse("processor." + name, "but an mmproj file needs it");
      fields.entries[name] = settings_.numbers("processor." + name);
    }
    for (const auto& [stored, common] : type_.settings) {
      if (common.starts_with("processor."))
        fields.entries[std::string(stored)] = int64_t{settings_.integer(common, 1, INT32_MAX)};
    }
    return fields;
  }

  std::string stored_name(const std::string& common) const {
    std::vector<int64_t> taps = settings_.integers("vision_config.deepstack_visual_indexes");
    if (taps.empty()) taps = {8, 16, 24};  // transformers' default
    std::vector<int64_t> order(taps.size());
    std::iota(order.begin(), order.end(), 0);
    return renumbered(to_stored(type_.tensors, common).value(), kDeepstack, order, taps);
  }

  GgufTensor vector(const std::string& name, const Tensor& tensor) const {
    std::vector<float> values = tensor.floats();
    if (name == kGemmaProjectionNorm) {
      for (float& value : values) value += 1;
    }
    GgufTensor written = gguf_vector(name, std::move(values));
    if (name == kPatchPositions) written.shape = {written.shape[0] / width_, width_};
    return written;
  }

  // We keep only the sum of Qwen's filters for the two frames of a video, so each frame gets half.
  void add_filters(const Tensor& tensor, std::vector<GgufTensor>& tensors) const {
    std::vector<float> values = tensor.floats();
    if (is_qwen()) {
      for (float& value : values) value /= 2;
    }
    GgufTensor filters = gguf_vector(kPatchFilters, std::move(values));
    filters.shape = {width_, 3, patch_, patch_};
    if (is_qwen()) tensors.push_back({kSecondFrameFilters, filters.shape, filters.rows});
    tensors.push_back(std::move(filters));
  }

  const Conversion& conversion_;
  const Checkpoint& checkpoint_ = conversion_.checkpoint;
  const Settings& settings_ = checkpoint_.settings();
  const ModelInfo info_;
  const VisionInfo& vision_;
  const ProjectorType& type_;
  const int64_t width_;
  const int64_t patch_;
};

}  // namespace

void check_mmproj_export(const Conversion& conversion) { Projector(conversion).fields(); }

void export_mmproj(const Conversion& conversion, AtomicFile& file) {
  const Projector projector(conversion);
  const Metadata fields = projector.fields();
  write_gguf(file, fields, projector.tensors(), conversion.threads, conversion.on_progress);
}

}  // namespace turing
