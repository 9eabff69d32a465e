#include "formats/qwen_hybrids.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "formats/readers.hpp"

namespace turing {
namespace {

constexpr int kMaxHybridSetting = 1 << 10;  // the family states tighter limits

constexpr std::string_view kHybridTypes[] = {"qwen3_next", "qwen3_5_text", "qwen3_5_moe_text"};

constexpr std::pair<const char*, int64_t> kDefaultSizes[] = {
    {"head_dim", 256},
    {"linear_num_key_heads", 16},
    {"linear_num_value_heads", 32},
    {"linear_key_head_dim", 128},
    {"linear_value_head_dim", 128},
};

struct Part {
  std::string_view ending;
  std::vector<int> runs;  // lengths of the runs that it takes from each group of rows
};

// A stored matrix is equal groups of rows, each with every part's runs end to end. A part has its first run
// of every group, then its second, and so on.
struct Mingled {
  std::string_view ending;
  int groups;
  std::vector<Part> parts;
};

struct Run {
  int first;
  int count;
};

MatrixSource join_runs(const MatrixSource& whole, const std::vector<Run>& runs, int rows) {
  const auto read = [whole, runs](int first_row, int count, std::byte* out) {
    for (const Run run : runs) {
      const int taken = std::min(count, run.count - first_row);
      if (taken > 0) {
        whole.read(run.first + first_row, taken, out);
        out += taken * whole.row_bytes();
        count -= taken;
      }
      first_row = std::max(0, first_row - run.count);
    }
  };
  return {whole.type, rows, whole.columns, read};
}

void separate(CheckpointContents& contents, const std::string& prefix, const Mingled& mingled,
              const Tensor& whole) {
  int group_rows = 0;
  for (const Part& part : mingled.parts) {
    for (const int count : part.runs) group_rows += count;
  }
  whole.type();
  const int64_t expected = int64_t{group_rows} * mingled.groups;
  if (whole.stored.shape.empty() || whole.stored.shape[0] != expected) {
    fail("tensor {} has shape {}, but the model's settings call for {} rows", printable(whole.stored.name),
         format_shape(whole.stored.shape), expected);
  }

  // Between them the parts name all of the stored bytes, for reading ahead.
  Tensor view{.stored = whole.stored};
  for (int start = 0; const Part& part : mingled.parts) {
    std::vector<Run> runs;
    int rows = 0;
    for (const int count : part.runs) {
      for (int group = 0; group < mingled.groups; ++group)
        runs.push_back({group * group_rows + start, count});
      rows += count * mingled.groups;
      start += count;
    }
    view.stored.shape[0] = rows;
    view.gather = [whole, runs, rows] { return join_runs(whole.matrix(), runs, rows); };
    add_tensor(contents, prefix + std::string(part.ending), view);
    view.stored.offset += view.stored.bytes();
  }
}

std::vector<Mingled> list_mingled(const Settings& settings) {
  const auto size = [&](std::string_view key) { return settings.integer(key, 1, kMaxHybridSetting); };
  const int heads = size("num_attention_heads"), head_width = size("head_dim");
  const int key_heads = size("linear_num_key_heads"), value_heads = size("linear_num_value_heads");
  if (value_heads % key_heads != 0)
    settings.refuse("linear_num_value_heads",
                    fmt::format("but not a multiple of the {} key heads", key_heads));
  const int sharing = value_heads / key_heads;
  const int keys = size("linear_key_head_dim"), values = sharing * size("linear_value_head_dim");
  return {
      {"q_proj.weight", heads, {{"q_proj.weight", {head_width}}, {"gate_proj.weight", {head_width}}}},
      {"q_proj.bias", heads, {{"q_proj.bias", {head_width}}, {"gate_proj.bias", {head_width}}}},
      // Qwen3-Next's
      {"in_proj_qkvz.weight",
       key_heads,
       {{"in_proj_qkv.weight", {keys, keys, values}}, {"in_proj_z.weight", {values}}}},
      {"in_proj_ba.weight", key_heads, {{"in_proj_b.weight", {sharing}}, {"in_proj_a.weight", {sharing}}}},
      // What llama.cpp's converter joins of Qwen3.5's
      {"in_proj_qkv_z.weight",
       1,
       {{"in_proj_qkv.weight", {key_heads * (2 * keys + values)}},
        {"in_proj_z.weight", {key_heads * values}}}},
      {"in_proj_b_a.weight", 1, {{"in_proj_b.weight", {value_heads}}, {"in_proj_a.weight", {value_heads}}}},
  };
}

}  // namespace

void separate_qwen_hybrid_maps(CheckpointContents& contents) {
  if (std::ranges::count(kHybridTypes, contents.settings.text("model_type")) == 0) return;
  for (const auto& [key, size] : kDefaultSizes) contents.settings.assume(key, size);
  for (const Mingled& mingled : list_mingled(contents.settings)) {
    std::vector<std::string> names;
    for (const auto& [name, tensor] : contents.tensors) {
      if (name.starts_with("model.layers.") && name.ends_with(mingled.ending)) names.push_back(name);
    }
    for (const std::string& name : names) {
      const Tensor whole = std::move(contents.tensors.extract(name).mapped());
      separate(contents, name.substr(0, name.size() - mingled.ending.size()), mingled, whole);
    }
  }
}

}  // namespace turing
