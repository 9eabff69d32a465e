#include "compute/cpu/expert_products.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>

namespace turing::cpu {
namespace {

// A piece's inputs and outputs stay in the second-level cache while its panels stream past.
constexpr int kMemberRun = 96;
constexpr int kPieceOutputs = kMemberRun * 16 * kPanelRows;
constexpr int kChoiceCost = 32;  // of an expert's score, in elements of a row

int most_panels(int members) { return kPieceOutputs / (std::min(members, kMemberRun) * kPanelRows); }

template <class Body>
void for_each_run(const ExpertProducts::Group& group, const Body& body) {
  const int run = round_up(divide_up(group.count, divide_up(group.count, kMemberRun)), kWholeTiles);
  for (int done = 0; done < group.count; done += run)
    body(Range{group.first + done, std::min(run, group.count - done)});
}

const float* bias_of(const float* biases, int expert, const Matrix& matrix) {
  return biases != nullptr ? biases + static_cast<size_t>(expert) * matrix.rows : nullptr;
}

}  // namespace

void apply_gating(const Kernels& kernels, float* gates, float* ups, int count, const Gating& gating,
                  float share) {
  if (gating.limit > 0 || gating.sharpness != 1 || gating.up_offset != 0 || share != 1) {
    const float limit = gating.limit > 0 ? gating.limit : INFINITY;
    const float sharpness = gating.sharpness, offset = gating.up_offset, factor = share / sharpness;
    for (int i = 0; i < count; ++i) {
      gates[i] = std::min(gates[i], limit) * sharpness;
      ups[i] = (std::min(std::max(ups[i], -limit), limit) + offset) * factor;
    }
  }
  kernels.activate(gates, ups, count, gating.activation);
}

void ExpertProducts::reserve(int rows, std::span<const PackedExperts* const> layers) {
  size_t experts = 0, chosen = 0, input_bytes = 0, hidden_bytes = 0, panels = 0;
  for (const PackedExperts* layer : layers) {
    experts = std::max<size_t>(experts, layer->experts());
    panels = std::max<size_t>(panels, divide_up(layer->parts.hidden, kPanelRows));
    chosen = std::max<size_t>(chosen, layer->parts.routing.chosen);
    for (const int part : {kGate, kUp})
      input_bytes = std::max(input_bytes, input_row_bytes(layer->matrix(part, {})));
    hidden_bytes = std::max(hidden_bytes, input_row_bytes(layer->matrix(kDown, {})));
  }
  logits_.resize(rows * experts);
  choices_.resize(rows * chosen);
  members_.resize(rows * chosen);
  counts_.reserve(experts);
  next_members_.resize(experts);
  groups_.reserve(experts);
  pieces_.reserve((experts + rows * chosen / kWholeTiles) * panels);
  gathered_bytes_ = kMemberRun * input_bytes;
  gathered_ = VirtualMemory(workers_.pool.size() * gathered_bytes_);
  outputs_ = VirtualMemory(sizeof(float) * workers_.pool.size() * 2 * kPieceOutputs);
  hidden_ = VirtualMemory(rows * chosen * hidden_bytes);
}

std::span<ExpertProducts::Group> ExpertProducts::route(Rows x, const PackedExperts& layer,
                                                       const Batch& batch) {
  const ExpertParts& parts = layer.parts;
  const int experts = layer.experts(), chosen = parts.routing.chosen;
  const Projection router[] = {{parts.router, {logits_.data(), x.count, experts}}};
  products_.project(x, &parts.norm, router, Write::kReplace, std::span(layer.types).first(kDown));
  workers_.for_each_row(x.count, experts * kChoiceCost, [&](int row, int) {
    choose_experts(std::span(router[0].output.row(row), experts), parts.routing,
                   batch.tokens[batch.row_among(x.count, row)], &choices_[row * chosen]);
  });

  const std::span choices = std::span(choices_).first(x.count * chosen);
  counts_.assign(experts, 0);
  for (const Choice& choice : choices) ++counts_[choice.expert];
  groups_.clear();
  for (int expert = 0, first = 0; expert < experts; first += counts_[expert++]) {
    next_members_[expert] = first;
    if (counts_[expert] > 0) groups_.push_back({expert, first, counts_[expert]});
  }
  for (int index = 0; const Choice& choice : choices)
    members_[next_members_[choice.expert]++] = {index++ / chosen, choice.weight};
  return groups_;
}

void ExpertProducts::take_sorted(Rows inputs, const PackedExperts& layer) {
  products_.prepare(inputs, nullptr, {}, std::span(layer.types).first(kDown));
  for (int row = 0; row < inputs.count; ++row) members_[row] = {row, 1};
}

int ExpertProducts::best_rank(const Group& group, int chosen) const {
  ptrdiff_t best = chosen;
  for (const Member& member : std::span(members_).subspan(group.first, group.count)) {
    const auto is_better = [&](const Choice& choice) { return choice.weight > member.weight; };
    best = std::min(
        best, std::ranges::count_if(std::span(choices_).subspan(member.row * chosen, chosen), is_better));
  }
  return static_cast<int>(best);
}

void ExpertProducts::add(Rows sum, const PackedExperts& layer, std::span<const Group> groups, Await await) {
  const auto is_there = [&](const Group& group) { return !group.is_late || await(group); };
  plan_hidden(layer, groups);
  workers_.pool.run(static_cast<int>(pieces_.size()), [&](int task, int thread) {
    if (is_there(*pieces_[task].group)) compute_hidden(layer, pieces_[task], thread);
  });

  // A thread takes some of the outputs through every group, so no sum is split.
  const int panels = divide_up(sum.width, kPanelRows);
  const int largest = std::ranges::max(groups, {}, &Group::count).count;
  const int tasks = round_up(divide_up(panels, most_panels(largest)), workers_.pool.size());
  workers_.pool.run(std::min(tasks, panels), [&, run = divide_up(panels, tasks)](int task, int thread) {
    const Range own{task * run, std::min(run, panels - task * run)};
    for (const Group& group : groups) {
      if (own.count > 0 && is_there(group))
        for_each_run(group, [&](Range members) { add_down(sum, layer, {&group, members, own}, thread); });
    }
  });
}

// Late groups come last, and pieces shrink towards the end so that the threads finish together.
void ExpertProducts::plan_hidden(const PackedExperts& layer, std::span<const Group> groups) {
  const int panels = divide_up(layer.parts.hidden, kPanelRows), streams = workers_.streams;
  int left = 0;
  for (const Group& group : groups) for_each_run(group, [&](Range) { left += panels; });
  pieces_.clear();
  for (const bool is_late : {false, true}) {
    for (const Group& group : groups) {
      if (group.is_late != is_late) continue;
      for_each_run(group, [&](Range members) {
        for (int panel = 0, count = 0; panel < panels; panel += count, left -= count) {
          count = std::max(left / (2 * workers_.pool.size()) / streams, 1) * streams;
          count = std::min({count, most_panels(members.count), panels - panel});
          pieces_.push_back({&group, members, {panel, count}});
        }
      });
    }
  }
}

void ExpertProducts::compute_hidden(const PackedExperts& layer, const Piece& piece, int thread) const {
  const auto& [group, members, panels] = piece;
  const PackedMatrix gate = layer.matrix(kGate, group->weights), up = layer.matrix(kUp, group->weights);
  const Rows gates{thread_outputs(thread), members.count, panels.count * kPanelRows};
  const Rows ups{gates.data + kPieceOutputs, gates.count, gates.width};
  const std::byte* input = gather(gate, members, thread);
  multiply_panels(workers_, gate, panels, bias_of(layer.parts.gate_bias, group->expert, gate), input, gates,
                  Write::kReplace);
  if (reads_slices(up.type) != reads_slices(gate.type)) input = gather(up, members, thread);
  multiply_panels(workers_, up, panels, bias_of(layer.parts.up_bias, group->expert, up), input, ups,
                  Write::kReplace);

  // A panel's outputs are a slice of the next product's input.
  static_assert(kPanelRows == kSliceColumns);
  const PackedMatrix down = layer.matrix(kDown, group->weights);
  const int first = panels.first * kPanelRows, count = std::min(gates.width, gate.rows - first);
  for (int index = 0; index < members.count; ++index) {
    float* values = gates.row(index);
    apply_gating(workers_.kernels, values, ups.row(index), count, layer.parts.gating);
    std::byte* row = hidden_.as<std::byte>() + (members.first + index) * input_row_bytes(down);
    if (reads_slices(down.type)) {
      workers_.kernels.quantise(reinterpret_cast<InputSlice*>(row) + panels.first, values, panels.count);
    } else {
      std::fill(values + count, values + gates.width, 0.0F);
      std::copy_n(values, gates.width, reinterpret_cast<float*>(row) + first);
    }
  }
}

void ExpertProducts::add_down(Rows sum, const PackedExperts& layer, const Piece& piece, int thread) const {
  const auto& [group, members, panels] = piece;
  const PackedMatrix down = layer.matrix(kDown, group->weights);
  const Rows outputs{thread_outputs(thread), members.count, panels.count * kPanelRows};
  multiply_panels(workers_, down, panels, bias_of(layer.parts.down_bias, group->expert, down),
                  hidden_.as<std::byte>() + members.first * input_row_bytes(down), outputs, Write::kReplace);
  const int first = panels.first * kPanelRows, count = std::min(outputs.width, sum.width - first);
  for (int index = 0; index < members.count; ++index) {
    const auto [row, weight] = members_[members.first + index];
    workers_.kernels.scale(sum.row(row) + first, outputs.row(index), count, {weight}, Write::kAdd);
  }
}

// The members' rows of the prepared input, end to end.
const std::byte* ExpertProducts::gather(const PackedMatrix& reader, Range members, int thread) const {
  const auto prepared = [&](int index) {
    return products_.prepared(reader, members_[members.first + index].row);
  };
  if (members.count == 1) return prepared(0);
  std::byte* rows = gathered_.as<std::byte>() + thread * gathered_bytes_;
  const size_t bytes = input_row_bytes(reader);
  for (int index = 0; index < members.count; ++index)
    std::memcpy(rows + index * bytes, prepared(index), bytes);
  return rows;
}

float* ExpertProducts::thread_outputs(int thread) const {
  return outputs_.as<float>() + static_cast<size_t>(thread) * 2 * kPieceOutputs;
}

}  // namespace turing::cpu
