#include "compute/cpu/cpu_experts.hpp"

#include <algorithm>
#include <cmath>

#include "compute/cpu/footprint.hpp"

namespace turing::cpu {
namespace {

// Longer waves would take more slots from the experts that replies use.
constexpr int kLongestWave = 32;

int wave_size(const ExpertCache& cache) { return std::min(cache.capacity() / kWavesAtOnce, kLongestWave); }

}  // namespace

std::unique_ptr<ExpertLayer> CpuExperts::load(ExpertParts parts) {
  const int number = cache_.add_layer(parts.router.matrix->rows);
  auto layer = std::make_unique<PackedExperts>(std::move(parts), number);
  layers_.push_back(layer.get());
  slot_bytes_ = std::max(slot_bytes_, layer->offsets.back());
  for (int expert = 0; !options_ && expert < layer->experts(); ++expert) {
    const ExpertSources sources = layer->parts.sources(expert);
    for (int part = 0; part < kExpertParts; ++part)
      layer->resident.push_back(weights_.load(source_of(sources, part)));
  }
  return layer;
}

void CpuExperts::reserve(int rows) {
  products_.reserve(rows, layers_);
  is_filled_.resize(layers_.size());
  if (!options_ || layers_.empty()) return;
  slots_.emplace(slots_in(options_->bytes), slot_bytes_);
  guesses_.reserve(kLongestWave);
  resize_cache(options_->bytes);
}

int CpuExperts::slots_in(int64_t bytes) const {
  const auto slots =
      static_cast<int>(std::min<int64_t>(bytes / static_cast<int64_t>(slot_bytes_), cache_.experts()));
  return std::max(slots, kWavesAtOnce);
}

void CpuExperts::resize_cache(int64_t bytes) {
  const int before = cache_.capacity(), slots = slots_in(std::min(bytes, options_.value().bytes));
  if (slots == before) return;
  settle_guesses();
  cache_.resize(slots, [&](int from, int to) { slots_->move(from, to); });
  if (slots < before) slots_->release_from(slots);
}

ExpertUsage CpuExperts::usage() const {
  if (!slots_) return {};
  return {cache_.capacity() * static_cast<int64_t>(slot_bytes_), slots_->fetched_bytes(), cache_.decoding(),
          cache_.prefilling()};
}

void CpuExperts::gate(Rows gates, Rows ups, const Gating& gating, const float* row_logits) {
  workers_.for_each_row(gates.count, gates.width, [&](int row, int) {
    const float share = row_logits != nullptr ? 1 / (1 + std::exp(-row_logits[row])) : 1;
    apply_gating(workers_.kernels, gates.row(row), ups.row(row), gates.width, gating, share);
  });
}

void CpuExperts::mix(Rows sum, Rows x, const ExpertLayer& any_layer, const Batch& batch) {
  const auto& layer = static_cast<const PackedExperts&>(any_layer);
  weights_.fill(*layer.parts.router.matrix);
  if (options_) return mix_cached(sum, x, layer, batch);

  if (!is_filled_[layer.number]) {
    for (const auto& matrix : layer.resident) weights_.fill(*matrix);
    is_filled_[layer.number] = true;
  }
  const std::span groups = products_.route(x, layer, batch);
  for (Group& group : groups) {
    for (int part = 0; part < kExpertParts; ++part)
      group.weights[part] = layer.resident[group.expert * kExpertParts + part]->panel(0);
  }
  products_.add(sum, layer, groups, [](const Group&) { return true; });
}

void CpuExperts::mix_cached(Rows sum, Rows x, const PackedExperts& layer, const Batch& batch) {
  const std::span groups = products_.route(x, layer, batch);
  const bool is_decoding = decodes(batch);
  cache_.look_up(layer.number, products_.counts(), x.count, is_decoding);
  cancel_wrong_guesses(groups, layer);

  const size_t size = wave_size(cache_);
  const auto wave_at = [&](size_t first) {
    first = std::min(first, groups.size());
    return groups.subspan(first, std::min(size, groups.size() - first));
  };
  const auto slot_of = [&](const Group& group) { return cache_.slot_of(layer.number, group.expert); };
  request(wave_at(0), layer);
  for (size_t first = 0; first < groups.size(); first += size) {
    request(wave_at(first + size), layer);
    products_.add(sum, layer, wave_at(first),
                  [&](const Group& group) { return !slots_->await(slot_of(group)); });
    for (const Group& group : wave_at(first)) {
      const int slot = slot_of(group);
      cache_.unpin(slot);
      if (!group.is_late || !slots_->await(slot)) continue;
      for (int index = 0; index < group.count; ++index)
        failures_.push_back({batch.row_among(x.count, products_.row_of(group, index)), *slots_->await(slot)});
      cache_.forget(slot);
    }
  }
  settle_guesses();

  // The last layer sees only the rows that are read out, which in a prompt are few.
  const int next = layer.number + 1;
  if (options_->prefetches && next < cache_.layers() - (is_decoding ? 0 : 1)) guess(x, *layers_[next], batch);
}

// Pins a wave's slots, and starts to fill those of absent experts.
void CpuExperts::request(std::span<Group> wave, const PackedExperts& layer) {
  for (const Group& group : wave) {
    if (const int slot = cache_.slot_of(layer.number, group.expert); slot != ExpertCache::kNowhere)
      cache_.pin(slot);
  }
  for (Group& group : wave) {
    int slot = cache_.slot_of(layer.number, group.expert);
    group.is_late = slot == ExpertCache::kNowhere || std::ranges::count(guesses_, slot) > 0;
    if (slot == ExpertCache::kNowhere) slot = fetch(layer, group.expert, false);
    group.weights = slots_->weights(slot, layer);
  }
}

int CpuExperts::fetch(const PackedExperts& layer, int expert, bool is_guess) {
  const int slot = cache_.admit(layer.number, expert, is_guess);
  cache_.pin(slot);
  slots_->fetch(slot, layer, expert);
  return slot;
}

// The residual changes little from one layer to the next, so that layer's router can read it already.
void CpuExperts::guess(Rows x, const PackedExperts& layer, const Batch& batch) {
  weights_.fill(*layer.parts.router.matrix);
  // A row's weaker choices are often wrong, which costs a busy disk more than the right ones gain.
  const int chosen = layer.parts.routing.chosen;
  const int sure = layer.parts.routing.table != nullptr ? chosen : divide_up(chosen, 2);
  for (const Group& group : products_.route(x, layer, batch)) {
    if (std::ssize(guesses_) == wave_size(cache_)) break;
    if (cache_.slot_of(layer.number, group.expert) == ExpertCache::kNowhere &&
        products_.best_rank(group, chosen) < sure)
      guesses_.push_back(fetch(layer, group.expert, true));
  }
}

void CpuExperts::cancel_wrong_guesses(std::span<const Group> groups, const PackedExperts& layer) {
  const auto slot_of = [&](const Group& group) { return cache_.slot_of(layer.number, group.expert); };
  for (const int slot : guesses_) {
    if (std::ranges::count(groups, slot, slot_of) == 0 && slots_->cancel(slot)) cache_.forget(slot);
  }
}

void CpuExperts::settle_guesses() {
  for (const int slot : guesses_) {
    if (slots_->await(slot)) cache_.forget(slot);
    cache_.unpin(slot);
  }
  guesses_.clear();
}

}  // namespace turing::cpu
