#include "formats/gguf_projector.hpp"

#include <algorithm>
#include <cstring>
#include <numeric>

#include "formats/gguf_projector_names.hpp"
#include "formats/hugging_face_vision.hpp"

namespace turing {
namespace {

using namespace gguf_names;

constexpr int kMaxProjectorSetting = 1 << 16;  // families state tighter limits

using TensorsByName = std::map<std::string, Tensor, std::less<>>;

const ProjectorType& find_type(const Metadata& fields) {
  if (!is_projector(fields)) fail("it is not a projector (mmproj) file");
  const auto* name = fields.find<std::string>("clip.projector_type");
  if (name == nullptr) name = fields.find<std::string>("clip.vision.projector_type");
  if (name == nullptr) fail("it names no type of projector for images");
  std::string known;
  for (const ProjectorType& type : kProjectorTypes) {
    if (type.name.stored == *name) return type;
    known += fmt::format(" {}", type.name.stored);
  }
  fail("the projector type {} is not supported; these are:{}", printable(*name), known);
}

// Empty if a model's architecture and vocabulary suit the type.
std::string misfit(const ProjectorType& type, const Metadata& model) {
  const auto& architecture = model.get<std::string>("general.architecture");
  if (!type.architectures.empty() && std::ranges::count(type.architectures, architecture) == 0)
    return fmt::format("it is for a {} model, not {}", type.architectures[0], printable(architecture));
  const auto* tokens = model.find<std::vector<std::string>>("tokenizer.ggml.tokens");
  if (tokens == nullptr || std::ranges::count(*tokens, type.marker) == 0)
    return fmt::format("it is for a model that has the token {}", type.marker);
  return "";
}

Settings read_settings(const ProjectorType& type, const Metadata& fields) {
  std::vector spellings(std::begin(kVisionSettings), std::end(kVisionSettings));
  spellings.insert(spellings.end(), type.settings.begin(), type.settings.end());
  Settings settings("the projector");
  for (const auto& [stored, common] : spellings)
    settings.set(std::string(common), std::nullopt, fmt::format("{}{}", kVisionPrefix, stored));
  for (const auto& [key, value] : fields.entries) {
    if (!key.starts_with(kVisionPrefix)) continue;
    const std::string_view name = std::string_view(key).substr(kVisionPrefix.size());
    if (const auto known = std::ranges::find(spellings, name, &Spelling::stored); known != spellings.end()) {
      settings.set(std::string(known->common), value, key);
    } else if (std::ranges::count(kRedundantVisionSettings, name) == 0) {
      fail("{} is an unknown setting", printable(key));
    }
  }
  settings.set("vision_family", std::string(type.name.common));
  // Where neither flag is set llama.cpp takes the quick GELU, which none of these families has.
  const bool* uses_silu = fields.find<bool>("clip.use_silu");
  settings.set("vision_config.hidden_act",
               std::string(uses_silu != nullptr && *uses_silu ? "silu" : "gelu_pytorch_tanh"));
  return settings;
}

Tensor& tensor_of_rank(TensorsByName& tensors, const std::string& name, size_t dimensions) {
  const auto found = tensors.find(name);
  if (found == tensors.end()) fail("it lacks tensor {}", name);
  const StoredTensor& stored = found->second.stored;
  found->second.type();
  if (stored.shape.size() != dimensions || stored.elements() > INT32_MAX)
    fail("tensor {} has the impossible shape {}", printable(stored.name), format_shape(stored.shape));
  return found->second;
}

Tensor take(TensorsByName& tensors, const std::string& name, size_t dimensions) {
  Tensor tensor = tensor_of_rank(tensors, name, dimensions);
  tensors.erase(name);
  return tensor;
}

Tensor as_matrix(Tensor filters) {
  Shape& shape = filters.stored.shape;
  shape = {shape[0], filters.stored.elements() / shape[0]};
  return filters;
}

void require_alike(const Tensor& first, const Tensor& second) {
  if (first.stored.shape != second.stored.shape)
    fail("tensors {} and {} differ in shape", printable(first.stored.name), printable(second.stored.name));
}

// A still image is both frames of a video.
Tensor sum_of(const Tensor& first, const Tensor& second) {
  require_alike(first, second);
  Tensor sum{.stored = first.stored};
  sum.stored.type = ElementType::kF32;
  sum.gather = [first, second] {
    const MatrixSource a = convert(first.matrix(), ElementType::kF32, printable(first.stored.name));
    const MatrixSource b = convert(second.matrix(), ElementType::kF32, printable(second.stored.name));
    const auto read = [a, b](int first_row, int count, std::byte* out) {
      std::vector<float> sums(size_t{1} * count * a.columns), more(sums.size());
      a.read(first_row, count, reinterpret_cast<std::byte*>(sums.data()));
      b.read(first_row, count, reinterpret_cast<std::byte*>(more.data()));
      std::ranges::transform(sums, more, sums.begin(), std::plus());
      std::memcpy(out, sums.data(), sums.size() * sizeof(float));
    };
    return MatrixSource{ElementType::kF32, a.rows, a.columns, read};
  };
  return sum;
}

// The rows of tensors of one shape, end to end. Those of mixed types all become F16.
Tensor stack_of(const std::vector<Tensor>& parts) {
  Tensor stack{.stored = parts.front().stored};
  for (const Tensor& part : parts) {
    require_alike(parts.front(), part);
    if (part.type() != parts.front().type()) stack.stored.type = ElementType::kF16;
  }
  stack.stored.shape[0] *= std::ssize(parts);
  stack.gather = [parts, type = stack.type()] {
    std::vector<MatrixSource> sources;
    sources.reserve(parts.size());
    for (const Tensor& part : parts)
      sources.push_back(convert(part.matrix(), type, printable(part.stored.name)));
    const int each = sources.front().rows;
    const auto read = [sources, each](int first_row, int count, std::byte* out) {
      for (int row = first_row; row < first_row + count; ++row, out += sources.front().row_bytes())
        sources[row / each].read(row % each, 1, out);
    };
    return MatrixSource{type, each * static_cast<int>(parts.size()), sources.front().columns, read};
  };
  return stack;
}

// The first converters called the way up ffn_down, and the way down ffn_up.
void mend_swapped_names(TensorsByName& tensors, int width, int layers) {
  if (tensor_of_rank(tensors, "v.blk.0.ffn_up.weight", 2).stored.shape[1] == width) return;
  for (int layer = 0; layer < layers; ++layer) {
    for (const char* leaf : {"weight", "bias"}) {
      const auto up = tensors.find(fmt::format("v.blk.{}.ffn_up.{}", layer, leaf));
      const auto down = tensors.find(fmt::format("v.blk.{}.ffn_down.{}", layer, leaf));
      if (up != tensors.end() && down != tensors.end()) std::swap(up->second, down->second);
    }
  }
}

void adapt_gemma3(Settings& settings, TensorsByName& tensors) {
  const int64_t tile = settings.integer("vision_config.image_size", 1, kMaxProjectorSetting);
  const int64_t side = tile / settings.integer("vision_config.patch_size", 1, kMaxProjectorSetting) /
                       settings.integer("scale_factor", 1, kMaxProjectorSetting, 4);
  settings.set("mm_tokens_per_image", side * side, "the number of an image's tokens");
  tensor_of_rank(tensors, kGemmaProjectionNorm, 1).offset = 1;
  Tensor& projection = tensor_of_rank(tensors, kGemmaProjection, 2);
  if (is_quantised(projection.type()))
    fail("tensor {} is stored transposed, so it must be floats, not {}", kGemmaProjection,
         projection.stored.type_name);
  projection.transposed = true;
}

// Ollama keeps the query, key and value apart, and both frames' filters in one [width * 3, 2, patch, patch].
void join_qwen3_vl_parts(TensorsByName& tensors, int layers) {
  for (int layer = 0; layer < layers; ++layer) {
    for (const auto& [leaf, dimensions] : {std::pair{"weight", 2}, {"bias", 1}}) {
      const auto name = [&, leaf = leaf](std::string_view part) {
        return fmt::format("v.blk.{}.attn_{}.{}", layer, part, leaf);
      };
      if (tensors.contains(name("qkv")) || !tensors.contains(name("q"))) continue;
      tensors[name("qkv")] =
          stack_of({take(tensors, name("q"), dimensions), take(tensors, name("k"), dimensions),
                    take(tensors, name("v"), dimensions)});
    }
  }
  Tensor filters = take(tensors, kPatchFilters, 4);
  Shape& shape = filters.stored.shape;
  if (tensors.contains(kSecondFrameFilters) || shape[0] % 3 != 0 || shape[1] != 2) {
    tensors[kPatchFilters] = sum_of(as_matrix(filters), as_matrix(take(tensors, kSecondFrameFilters, 4)));
  } else {
    shape = {shape[0] / 3, 3, shape[1], shape[2], shape[3]};
    tensors[kPatchFilters] = sum_of_frames(filters.stored, 2);
  }
}

// llama.cpp keeps a picture within 8 to 4096 tokens of its own accord; these limits are the models' own.
void adapt_qwen3_vl(Settings& settings, TensorsByName& tensors, int layers) {
  unless_stated(settings, "processor.size.shortest_edge", int64_t{1} << 16);
  unless_stated(settings, "processor.size.longest_edge", int64_t{1} << 24);
  settings.set("vision_config.num_position_embeddings",
               tensor_of_rank(tensors, kPatchPositions, 2).stored.shape[0], "the number of positions");
  join_qwen3_vl_parts(tensors, layers);

  std::vector<int64_t> taps;
  for (int layer = 0; layer < layers && taps.size() < kMaxDeepstack; ++layer) {
    if (tensors.contains(fmt::format("{}{}.fc1.weight", kDeepstack, layer))) taps.push_back(layer);
  }
  settings.set("vision_config.deepstack_visual_indexes", taps, "the layers that have a v.deepstack");
}

void adapt(const ProjectorType& type, Settings& settings, TensorsByName& tensors) {
  unless_stated(settings, "processor.image_mean", std::vector(3, 0.5));
  unless_stated(settings, "processor.image_std", std::vector(3, 0.5));
  const int layers = settings.integer("vision_config.num_hidden_layers", 1, 1 << 10);
  mend_swapped_names(tensors, settings.integer("vision_config.hidden_size", 1, kMaxProjectorSetting), layers);
  settings.set("vision_config.intermediate_size",
               tensor_of_rank(tensors, "v.blk.0.ffn_up.weight", 2).stored.shape[0], "the width of ffn_up");
  if (type.name.common == "qwen3_vl") {
    adapt_qwen3_vl(settings, tensors, layers);
  } else {
    tensors[kPatchFilters] = as_matrix(take(tensors, kPatchFilters, 4));
  }
  if (type.name.common == "gemma3") adapt_gemma3(settings, tensors);
  StoredTensor& positions = tensor_of_rank(tensors, kPatchPositions, 2).stored;
  positions.shape = {positions.elements()};
}

void require_fit(const ProjectorType& type, const Metadata& fields, const CheckpointContents& model) {
  if (const std::string cause = misfit(type, model.gguf_metadata.value()); !cause.empty()) fail("{}", cause);
  const int width = model.settings.integer("hidden_size", 1, INT32_MAX);
  const auto* stated = fields.find<int64_t>("clip.vision.projection_dim");
  if (stated != nullptr && *stated != width) fail("it is for a model of width {}, not {}", *stated, width);
}

}  // namespace

bool is_projector(const Metadata& fields) {
  const auto* architecture = fields.find<std::string>("general.architecture");
  return architecture != nullptr && *architecture == kProjectorArchitecture;
}

bool takes_projector(const Metadata& model) {
  return std::ranges::any_of(kProjectorTypes,
                             [&](const ProjectorType& type) { return misfit(type, model).empty(); });
}

void add_projector(CheckpointContents& model, const Gguf& projector) {
  const ProjectorType& type = find_type(projector.metadata);
  require_fit(type, projector.metadata, model);
  Settings settings = read_settings(type, projector.metadata);
  TensorsByName tensors;
  for (const auto& [name, stored] : projector.tensors) tensors.emplace(name, Tensor{stored});
  adapt(type, settings, tensors);

  drop_vision(model, "");
  model.settings.adopt(settings, "");
  const std::vector<int64_t> taps = settings.integers("vision_config.deepstack_visual_indexes");
  std::vector<int64_t> order(taps.size());
  std::iota(order.begin(), order.end(), 0);
  for (auto& [stored, tensor] : tensors) {
    // A name that the type does not know is left for no family to claim.
    const std::string name = to_common(type.tensors, renumbered(stored, kDeepstack, taps, order))
                                 .value_or("vision.gguf." + stored);
    add_tensor(model, name, std::move(tensor));
  }
}

void drop_vision(CheckpointContents& model, std::string obstacle) {
  std::erase_if(model.tensors, [](const auto& entry) { return is_vision_name(entry.first); });
  for (const char* start : {"vision_", "processor."}) model.settings.erase_all(start);
  model.image_obstacle = std::move(obstacle);
}

}  // namespace turing
