#include "formats/quantization_config.hpp"

#include <set>

#include "base/text.hpp"

namespace turing {
namespace {

using Method = QuantizationConfig::Method;

constexpr int kMaxGroup = 1 << 24;
constexpr std::string_view kActOrder = "but act-order, which scatters each group of inputs, is not supported";

std::string key(std::string_view name) { return fmt::format("quantization_config.{}", name); }

int read_bits(const Settings& config, const std::string& name) {
  const int bits = config.integer(name, 1, 32);
  if (bits != 4 && bits != 8) config.refuse(name, "but only 4 and 8 are supported");
  return bits;
}

int read_group(const Settings& config, const std::string& name, int multiple, int fallback) {
  const int size = std::max(0, config.integer(name, -1, kMaxGroup, fallback));
  if (size % multiple != 0) config.refuse(name, fmt::format("but must be -1 or a multiple of {}", multiple));
  return size;
}

QuantizationConfig fp8_in_blocks(const Settings& config, const std::string& name) {
  std::vector<int64_t> block = config.integers(name);
  if (block.empty()) block = {128, 128};
  if (block.size() != 2 || std::min(block[0], block[1]) < 1 || std::max(block[0], block[1]) > kMaxGroup ||
      block[1] % 64 != 0)
    config.refuse(name, "but must be two sizes, the second a multiple of 64");
  return {Method::kFp8, 8, static_cast<int>(block[0]), static_cast<int>(block[1])};
}

QuantizationConfig read_fp8_config(const Settings& config) {
  config.require(key("fmt"), std::string("e4m3"));
  return fp8_in_blocks(config, key("weight_block_size"));
}

// Either key may name the layout; `older` wins, as in transformers.
std::string read_layout(const Settings& config, std::string_view older, const std::set<std::string>& known) {
  const std::string name = key(config.has(key(older)) ? older : "format");
  std::string layout = lower(config.text(name, *known.begin()));
  if (!known.contains(layout)) config.refuse(name);
  return layout;
}

QuantizationConfig read_awq(const Settings& config) {
  read_layout(config, "version", {"gemm"});
  if (config.text(key("backend"), "") == "llm-awq") config.refuse(key("backend"));
  config.require(key("bits"), int64_t{4});
  config.require(key("zero_point"), true);
  return {Method::kAwq, 4, 1, read_group(config, key("group_size"), 32, 128)};
}

QuantizationConfig read_gptq(const Settings& config) {
  const bool is_first_version = read_layout(config, "checkpoint_format", {"gptq", "gptq_v2"}) == "gptq";
  config.require(key("is_marlin_format"), false);
  config.require(key("pack_dtype"), std::string("int32"));
  const int group = read_group(config, key("group_size"), 32, 128);
  if (config.flag(key("desc_act"), false) && group > 0 && !config.flag(key("static_groups"), false))
    config.refuse(key("desc_act"), kActOrder);
  return {Method::kGptq, read_bits(config, key("bits")), 1, group, is_first_version ? 1 : 0};
}

// `weights` starts the keys that say how one set of modules is quantised.
QuantizationConfig read_scheme(const Settings& config, const std::string& weights, bool is_packed) {
  config.require(weights + "type", std::string(is_packed ? "int" : "float"));
  const std::string order = weights + "actorder";
  if (config.has(order) && config.text(order) != "weight" && config.text(order) != "static")
    config.refuse(order, kActOrder);
  const int group = read_group(config, weights + "group_size", is_packed ? 32 : 64, 0);
  if (is_packed) return {Method::kPackedIntegers, read_bits(config, weights + "num_bits"), 1, group};
  config.require(weights + "num_bits", int64_t{8});
  config.require(weights + "symmetric", true);
  if (config.has(weights + "block_structure")) return fp8_in_blocks(config, weights + "block_structure");
  return {Method::kFp8, 8, 1, group};
}

QuantizationConfig read_compressed_tensors(const Settings& config) {
  const std::string format = config.text(key("format"));
  if (format != "float-quantized" && format != "naive-quantized" && format != "pack-quantized")
    config.refuse(key("format"));
  config.require(key("sparsity_config.format"), std::string("dense"));
  for (const std::string& rotation : config.keys_under(key("transform_config.")))
    config.refuse(key("transform_config." + rotation));

  std::optional<QuantizationConfig> all;
  for (const std::string& name : config.keys_under(key("config_groups."))) {
    if (!name.ends_with(".weights.num_bits")) continue;
    const std::string weights = key("config_groups." + name.substr(0, name.rfind('.') + 1));
    const QuantizationConfig scheme = read_scheme(config, weights, format == "pack-quantized");
    if (all && scheme != *all)
      fail("config.json: {} differs from the groups before it, which is not supported",
           printable(name.substr(0, name.find('.'))));
    all = scheme;
  }
  if (!all) config.refuse(key("config_groups"), "but must say how weights are quantised");
  return *all;
}

}  // namespace

std::optional<QuantizationConfig> read_quantization_config(const Settings& config) {
  if (config.keys_under(key("")).empty()) return std::nullopt;
  const std::string method = config.text(key("quant_method"));
  if (method == "fp8") return read_fp8_config(config);
  if (method == "awq") return read_awq(config);
  if (method == "gptq") return read_gptq(config);
  if (method == "compressed-tensors") return read_compressed_tensors(config);
  if (method == "mxfp4") return QuantizationConfig{Method::kMxfp4, 4, 1, 32};
  config.refuse(key("quant_method"),
                "which is not supported; these are: fp8 awq gptq compressed-tensors mxfp4");
}

}  // namespace turing
