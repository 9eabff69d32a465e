#include "models/host_share.hpp"

#include <algorithm>
#include <charconv>
#include <string_view>

#include "formats/packing.hpp"

namespace turing {
namespace {

// Only plain products take a matrix of the host's. These are routers, and matrices that are multiplied in
// groups.
constexpr std::string_view kFixedEndings[] = {".gate.weight", ".k_b_proj.weight", ".v_b_proj.weight",
                                              ".o_a_proj.weight"};

bool is_fixed(const MatrixUse& use) {
  return use.is_routed || std::ranges::any_of(kFixedEndings, [&](std::string_view ending) {
           return use.tensor.ends_with(ending);
         });
}

}  // namespace

// A family binds a head of its own just after its embedding, and its layers before any image encoder. It
// names a layer's tensors by a stem and a number, such as "model.layers." and 0.
MovableMatrices::MovableMatrices(const ModelInfo& info) : by_layer_(info.layers) {
  const auto head = std::ranges::find(info.matrices, "lm_head.weight", &MatrixUse::tensor);
  if (head != info.matrices.end()) table_ = &head[-1];
  std::string_view stem;
  for (const MatrixUse& use : info.matrices) {
    const std::string_view name = use.tensor;
    if (stem.empty()) stem = name.substr(0, name.find(".0.") + 1);
    if (stem.empty() || !name.starts_with(stem) || is_fixed(use)) continue;
    int layer = 0;
    std::from_chars(&name[stem.size()], name.data() + name.size(), layer);
    by_layer_.at(layer).push_back(&use);
  }
}

std::vector<const MatrixUse*> MovableMatrices::of_layers(int count) const {
  std::vector<const MatrixUse*> uses;
  for (int layer = 0; layer < layers(); ++layer) {
    if (layer * count % layers() < count)
      uses.insert(uses.end(), by_layer_[layer].begin(), by_layer_[layer].end());
  }
  return uses;
}

HostShare MovableMatrices::share(int layers) const {
  HostShare share{.layers = layers};
  for (const MatrixUse* use : of_layers(layers)) {
    share.tensors.insert(use->tensor);
    share.step_bytes += static_cast<int64_t>(packed_bytes(use->type, use->rows, use->columns));
  }
  share.bytes = share.step_bytes;
  if (table_ != nullptr) {
    share.tensors.insert(table_->tensor);
    share.bytes += stored_bytes(table_->type, int64_t{table_->rows} * table_->columns);
  }
  return share;
}

}  // namespace turing
