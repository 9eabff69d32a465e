#include "formats/quantised_modules.hpp"

#include <algorithm>

#include "base/arithmetic.hpp"
#include "formats/scaled_matrices.hpp"

namespace turing {
namespace {

using Method = QuantizationConfig::Method;
using TensorsByName = decltype(CheckpointContents::tensors);
using Types = std::initializer_list<std::string_view>;

constexpr int kFp4Block = info(ElementType::kMXFP4).block_size;
constexpr int64_t kMaxSide = 1 << 24;

// These serve engines that quantise activations and the cache to 8-bit floats, or repeat what shapes say.
constexpr std::string_view kUnusedEndings[] = {".input_scale",  ".input_zero_point", ".activation_scale",
                                               ".output_scale", ".kv_scale",         ".q_scale",
                                               ".k_scale",      ".v_scale",          ".weight_shape"};

// Takes the tensors of one module out of the model's.
class Module {
 public:
  Module(TensorsByName& tensors, std::string name) : tensors_(tensors), name_(std::move(name)) {}

  std::string name() const { return printable(name_); }
  bool has(std::string_view part) const { return tensors_.contains(name_of(part)); }
  const Tensor& operator[](std::string_view part) const {
    if (!has(part)) fail("the model lacks tensor {}", printable(name_of(part)));
    return tensors_.at(name_of(part));
  }
  void drop(std::string_view part) { tensors_.erase(name_of(part)); }

  std::pair<int, int> sides_of(std::string_view part) const {
    const Shape& shape = (*this)[part].stored.shape;
    if (shape.size() != 2 || std::ranges::min(shape) < 1 || std::ranges::max(shape) > kMaxSide)
      fail("tensor {} has the impossible shape {}", printable(name_of(part)), format_shape(shape));
    return {static_cast<int>(shape[0]), static_cast<int>(shape[1])};
  }

  // A matrix of `rows` and `columns`.
  StoredTensor take(std::string_view part, Types types, int rows, int columns) {
    StoredTensor tensor = extract(part, types, {rows, columns});
    // Codes of any kind are read as 32-bit words.
    if (tensor.type_name == "F8_E4M3") tensor.shape[1] /= 4;
    tensor.type = tensor.type.value_or(ElementType::kF32);
    tensor.check_extent();
    return tensor;
  }

  // Of a type that has one byte for each element.
  StoredTensor take_bytes(std::string_view part, Types types, const Shape& shape) {
    StoredTensor tensor = extract(part, types, shape);
    if (static_cast<uint64_t>(tensor.elements()) > tensor.file->size() - tensor.offset)
      fail("{} is truncated: it ends before tensor {} does", tensor.file->path().string(),
           printable(tensor.name));
    return tensor;
  }

  void require_whole_blocks(int columns, int block) const {
    if (columns % block != 0)
      fail("{} has {} inputs; quantised, it needs a multiple of {}", name(), columns, block);
  }

  void put_weight(StoredTensor codes, ElementType type, Shape shape, std::function<MatrixSource()> gather) {
    codes.type = type;
    codes.type_name = info(type).name;
    codes.shape = std::move(shape);
    // Behind a pointer, because a layer of experts keeps copies of its tensors.
    Tensor weight{
        .stored = std::move(codes),
        .gather = [shared = std::make_shared<decltype(gather)>(std::move(gather))] { return (*shared)(); }};
    if (!tensors_.emplace(name_of("weight"), std::move(weight)).second)
      fail("tensor {} is stored twice", printable(name_of("weight")));
  }

 private:
  std::string name_of(std::string_view part) const { return fmt::format("{}.{}", name_, part); }

  // One row may be stored as a vector, and a lone number in any shape.
  StoredTensor extract(std::string_view part, Types types, const Shape& shape) {
    StoredTensor tensor = (*this)[part].stored;
    if (std::ranges::count(types, tensor.type_name) == 0)
      fail("tensor {} has element type {}, which is not supported there", printable(tensor.name),
           tensor.type_name);
    if (tensor.shape != shape && !(tensor.shape.size() < 2 && shape == Shape{1, tensor.elements()})) {
      fail("tensor {} has shape {}, but the quantization_config calls for {}", printable(tensor.name),
           format_shape(tensor.shape), format_shape(shape));
    }
    drop(part);
    tensor.shape = shape;
    return tensor;
  }

  TensorsByName& tensors_;
  std::string name_;
};

MatrixSource rows_of(const StoredTensor& stored, bool transposed = false) {
  return Tensor{stored, transposed}.matrix();
}

// gpt-oss stores all of a layer's experts together, as [experts, outputs, blocks, 16 bytes].
void join_fp4_stack(Module& module) {
  const StoredTensor& stored = module["blocks"].stored;
  const Shape shape = stored.shape;
  if (shape.size() != 4 || stored.elements() / shape[2] / shape[3] > INT32_MAX || shape[2] > kMaxSide)
    fail("tensor {} has the impossible shape {}", printable(stored.name), format_shape(shape));
  const Fp4Parts parts{module.name(), static_cast<int>(shape[0] * shape[1]),
                       static_cast<int>(shape[2] * kFp4Block),
                       module.take_bytes("blocks", {"U8"}, {shape[0], shape[1], shape[2], kFp4Block / 2}),
                       module.take_bytes("scales", {"U8", "F8_E8M0"}, {shape[0], shape[1], shape[2]})};
  module.put_weight(parts.codes, ElementType::kMXFP4, {shape[0], shape[1], parts.columns},
                    [parts] { return gather_fp4(parts); });
}

// Beside FP8 matrices, as DeepSeek-V4's experts are.
void join_fp4(Module& module) {
  const auto [rows, pairs] = module.sides_of("weight");
  module.require_whole_blocks(2 * pairs, kFp4Block);
  const Fp4Parts parts{
      module.name(), rows, 2 * pairs, module.take_bytes("weight", {"I8"}, {rows, pairs}),
      module.take_bytes("weight_scale_inv", {"U8", "F8_E8M0"}, {rows, 2 * pairs / kFp4Block})};
  module.put_weight(parts.codes, ElementType::kMXFP4, {rows, parts.columns},
                    [parts] { return gather_fp4(parts); });
}

void join_fp8(const QuantizationConfig& config, Module& module) {
  if (module["weight"].stored.type_name == "I8") return join_fp4(module);
  const auto [rows, columns] = module.sides_of("weight");
  module.require_whole_blocks(columns, info(ElementType::kF8_G64).block_size);
  const char* scale = module.has("weight_scale_inv") ? "weight_scale_inv" : "weight_scale";  // both multiply
  const Shape grid = module[scale].stored.elements() == 1 ? Shape{1, 1} : module[scale].stored.shape;
  const int block_rows = grid.front() == 1 ? rows : grid.front() == rows ? 1 : config.group_rows;
  const int block_columns = grid.back() == 1 || config.group_columns == 0 ? columns : config.group_columns;

  const StoredTensor codes = module.take("weight", {"F8_E4M3"}, rows, columns);
  const int down = divide_up(rows, block_rows), across = divide_up(columns, block_columns);
  const MatrixSource scales = module[scale].stored.type_name == "F8_E8M0"
                                  ? powers_of_two(module.take_bytes(scale, {"F8_E8M0"}, {down, across}))
                                  : rows_of(module.take(scale, {"F32", "BF16", "F16"}, down, across));
  module.drop("weight_zero_point");  // of a symmetric scheme
  module.put_weight(codes, ElementType::kF8_G64, {rows, columns}, [=, name = module.name()] {
    return gather_fp8({name, rows_of(codes), scales, block_rows, block_columns});
  });
}

// `indices` gives each input's group. It is read with the weights, since a config need not mention act-order.
void require_groups_in_order(const StoredTensor& indices, int group) {
  std::vector<int32_t> groups(indices.elements());
  indices.file->read(indices.offset, std::as_writable_bytes(std::span(groups)));
  for (int column = 0; column < std::ssize(groups); ++column) {
    if (groups[column] != column / group)
      fail("tensor {} puts its inputs in act-order, which is not supported", printable(indices.name));
  }
}

// AWQ and GPTQ store [inputs, outputs], and compressed-tensors [outputs, inputs].
void join_integers(const QuantizationConfig& config, Module& module) {
  const bool is_awq = config.method == Method::kAwq, is_transposed = config.method != Method::kPackedIntegers;
  const auto [codes_name, scales_name, zeros_name, order_name] =
      is_transposed ? std::array{"qweight", "scales", "qzeros", "g_idx"}
                    : std::array{"weight_packed", "weight_scale", "weight_zero_point", "weight_g_idx"};
  const auto take = [&](const char* part, Types types, int rows, int columns) {
    return module.take(part, types, is_transposed ? columns : rows, is_transposed ? rows : columns);
  };
  const int per_word = 32 / config.bits;
  auto [word_rows, word_columns] = module.sides_of(codes_name);
  if (is_transposed) std::swap(word_rows, word_columns);
  const int rows = word_rows * (is_awq ? per_word : 1), columns = word_columns * (is_awq ? 1 : per_word);
  module.require_whole_blocks(columns, info(ElementType::kU4_G32).block_size);
  const int group = config.group_columns > 0 ? config.group_columns : columns;
  const int groups = divide_up(columns, group);

  const StoredTensor codes = take(codes_name, {"I32"}, word_rows, word_columns);
  const StoredTensor scales = take(scales_name, {"F16", "BF16"}, rows, groups);
  std::optional<StoredTensor> zeros, order;
  if (is_transposed || module.has(zeros_name))
    zeros = take(zeros_name, {"I32"}, divide_up(rows, per_word), groups);
  if (module.has(order_name)) order = module.take(order_name, {"I32"}, 1, columns);

  const auto gather = [=, name = module.name()] {
    const auto in_rows = [&](const StoredTensor& stored) { return rows_of(stored, is_transposed); };
    MatrixSource matrix =
        gather_integers({name, rows, columns, config.bits, group, in_rows(codes), in_rows(scales),
                         zeros ? in_rows(*zeros) : MatrixSource{}, is_awq, config.zero_offset});
    matrix.read = [read = matrix.read, order, group](int first_row, int count, std::byte* out) {
      if (order && first_row == 0) require_groups_in_order(*order, group);
      read(first_row, count, out);
    };
    return matrix;
  };
  module.put_weight(codes, integer_type(config.bits, columns, group), {rows, columns}, gather);
}

// AutoGPTQ saves a bias of zeros for a module that has none.
void drop_zero_bias(Module& module) {
  if (!module.has("bias") || module["bias"].shape() != Shape{module["weight"].shape().front()}) return;
  if (std::ranges::all_of(module["bias"].floats(), [](float value) { return value == 0; }))
    module.drop("bias");
}

bool holds_codes(Method method, std::string_view name, const Tensor& tensor) {
  const std::string& type = tensor.stored.type_name;
  if (method == Method::kFp8) return name.ends_with(".weight") && (type == "F8_E4M3" || type == "I8");
  if (method == Method::kMxfp4) return name.ends_with("_proj.blocks");
  return name.ends_with(method == Method::kPackedIntegers ? ".weight_packed" : ".qweight");
}

}  // namespace

void join_quantised_modules(const QuantizationConfig& config, CheckpointContents& contents) {
  std::vector<Module> modules;
  for (const auto& [name, tensor] : contents.tensors) {
    if (holds_codes(config.method, name, tensor))
      modules.emplace_back(contents.tensors, name.substr(0, name.rfind('.')));
  }
  for (Module& module : modules) {
    switch (config.method) {
      case Method::kFp8: join_fp8(config, module); break;
      case Method::kMxfp4: join_fp4_stack(module); break;
      default: join_integers(config, module);
    }
    if (config.method == Method::kGptq) drop_zero_bias(module);
  }
  if (config.method == Method::kGptq) contents.settings.set("omits_zero_biases", true);
  std::erase_if(contents.tensors, [](const auto& entry) {
    return std::ranges::any_of(kUnusedEndings,
                               [&](std::string_view ending) { return entry.first.ends_with(ending); });
  });
}

}  // namespace turing
