#include "compute/cuda/mixer.hpp"

#include <algorithm>

#include "base/arithmetic.hpp"
#include "base/error.hpp"
#include "compute/cuda/matrix_loader.hpp"

namespace turing::cuda {

void Mixer::fit(const ExpertLayer& layer) {
  sizes_ = {std::max(sizes_.experts, layer.experts()), std::max(sizes_.chosen, layer.parts.routing.chosen),
            std::max(sizes_.width, layer.width()), std::max(sizes_.hidden, layer.parts.hidden)};
}

void Mixer::reserve(int rows) {
  const auto floats = [&](size_t count, int width) {
    return device_.allocate(count * width * sizeof(float));
  };
  const int picks = rows * sizes_.chosen;
  most_rows_ = rows;
  inputs_ = fragment_room(rows, sizes_.width);
  gated_ = fragment_room(picks, sizes_.hidden);
  logits_ = floats(rows, sizes_.experts);
  sorted_ = device_.allocate(most_sorted_bytes());
  gates_ = floats(picks, sizes_.hidden);
  ups_ = floats(picks, sizes_.hidden);
  outputs_ = floats(picks, sizes_.width);
}

Mixer::FragmentRoom Mixer::fragment_room(int tokens, int width) const {
  const size_t room = round_up(tokens, kFragmentTokens);
  return {device_.allocate(room * round_up(width, kChunkColumns) * sizeof(uint16_t)),
          device_.allocate(room * sizeof(float))};
}

Fragments Mixer::FragmentRoom::of(Rows rows) const {
  return {halves.as<uint4>().data(), scales.as<float>().data(), rows.count,
          divide_up(rows.width, kChunkColumns), true};
}

SortedPicks Mixer::lay_out(std::byte* memory, int picks) {
  auto* ranks = reinterpret_cast<int32_t*>(memory);
  return {ranks, ranks + picks, ranks + 2 * picks,
          reinterpret_cast<PickGroup*>(memory + sorted_bytes(picks, 0))};
}

size_t Mixer::sorted_bytes(int picks, int groups) {
  return sizeof(int32_t) * round_up(3 * picks, 2) + groups * sizeof(PickGroup);
}

size_t Mixer::most_sorted_bytes() const {
  const int picks = most_rows_ * sizes_.chosen;
  return sorted_bytes(picks, most_groups(picks, sizes_.experts, kNarrowPicks));
}

void Mixer::route(Choice* choices, Rows x, const ExpertLayer& layer, const Batch& batch,
                  const ExpertArray& experts) {
  invariant(x.count <= most_rows_, "a mixture is within the limits that were reserved");
  const ExpertParts& parts = layer.parts;
  const Rows logits{logits_.as<float>().data(), x.count, layer.experts()};
  routed_ = inputs_.of(x);
  Product router{.input = routed_,
                 .factors = {{tiles_of(*parts.router.matrix), parts.router.bias, logits.data}}};
  router.input.is_for_groups = false;
  router.workspace = outputs_.as<float>();  // which the experts have yet to write
  make_fragments(device_, router.input, x, parts.norm);
  if (x.count <= kNarrowTokens) {
    multiply_narrow(device_, router);
  } else {
    multiply_wide(device_, router);
    make_fragments(device_, routed_, x, parts.norm);
  }
  choose(device_, {logits, parts.routing, batch.tokens.data(),
                   x.count == batch.rows() ? nullptr : batch.outputs.data(), choices, experts,
                   lay_out(sorted(), x.count * parts.routing.chosen)});
}

void Mixer::compute(const GpuExpertLayer& layer, const Wave& wave) {
  const ExpertParts& parts = layer.parts;
  const auto& [gate, up, down] = layer.layout.parts;
  const SortedPicks picks = lay_out(sorted(), routed_.tokens * parts.routing.chosen);
  const bool is_narrow = routed_.tokens <= kNarrowTokens;
  const auto multiply = [&](GroupedProduct product, const ExpertLayout::Part& part, float* output) {
    product.first_rank = wave.first_rank;
    product.groups = picks.groups + wave.first_group;
    product.type = part.type;
    product.rows = product.output_stride = part.rows;
    product.output = output;
    product.peaks = picks.peaks;
    if (!is_narrow) return multiply_wide_groups(device_, product, wave.groups);
    multiply_narrow_groups(device_, product, wave.groups, parts.routing.chosen);
  };

  float *gates = gates_.as<float>().data(), *ups = ups_.as<float>().data();
  const size_t skipped = static_cast<size_t>(wave.first_rank) * parts.hidden;
  const Rows hidden{gates + skipped, wave.count, parts.hidden};
  GroupedProduct inward{.input = routed_,
                        .tokens = picks.rows,
                        .follows_sorting = true,
                        .factors = {{gate.tiles_at, parts.gate_bias}, {up.tiles_at, parts.up_bias}},
                        .is_gated = gate.type == up.type && is_sigmoid_gate(parts.gating.activation),
                        .gating = parts.gating};
  multiply(inward, gate, gates);
  if (!inward.is_gated) {
    inward.factors[0] = inward.factors[1];
    multiply(inward, up, ups);
    cuda::gate(device_, hidden, ups + skipped, parts.gating, nullptr);
  }

  GroupedProduct outward{.input = gated_.of(hidden), .factors = {{down.tiles_at, parts.down_bias}}};
  if (is_narrow && inward.is_gated && hidden.width % 32 == 0) {
    outward.floats = hidden;
  } else {
    make_fragments(device_, outward.input, hidden, {});
  }
  multiply(outward, down, outputs());
}

void Mixer::add(Rows sum, const Choice* choices, int chosen) {
  add_picks(device_, sum, outputs(), choices, lay_out(sorted(), sum.count * chosen).ranks, chosen);
}

}  // namespace turing::cuda
