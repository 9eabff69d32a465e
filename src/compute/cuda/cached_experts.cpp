#include "compute/cuda/cached_experts.hpp"

#include <algorithm>
#include <bit>
#include <chrono>
#include <tuple>

#include "compute/cuda/footprint.hpp"

namespace turing::cuda {
namespace {

constexpr int kNowhere = ExpertCache::kNowhere;
// One wave of experts that get no slot is computed while the next is fetched.
constexpr size_t kWaveExperts = 2;
constexpr size_t kTransitCells = 2 * kWaveExperts;
static_assert(kTransitSlots == kTransitCells + 2, "and the link's two stages");

}  // namespace

struct CachedExperts::Layer final : GpuExpertLayer {
  Layer(ExpertParts parts, int number) : GpuExpertLayer(std::move(parts)), number(number) {}
  const int number;
};

std::unique_ptr<GpuExpertLayer> CachedExperts::load(ExpertParts parts) {
  if (!readers_) readers_ = std::make_unique<ThreadPool>(usable_cores());
  auto layer = std::make_unique<Layer>(std::move(parts), cache_.layers());
  stocks_.push_back({layer.get(), HostCopy(*layer, *readers_)});
  cache_.add_layer(layer->experts());
  slot_bytes_ = std::max<size_t>(slot_bytes_, round_up(layer->layout.tile_bytes, kSlotAlignment));
  most_panel_bytes_ = std::max(most_panel_bytes_, layer->layout.panel_bytes);
  if (host_) introduce_to_host(stocks_.back());
  return layer;
}

void CachedExperts::introduce_to_host(Stock& stock) {
  ExpertParts parts = stock.layer->parts;
  const float** biases[] = {&parts.gate_bias, &parts.up_bias, &parts.down_bias};
  for (size_t i = 0; i < stock.biases.size(); ++i) {
    if (*biases[i] == nullptr) continue;
    std::vector<float>& own = stock.biases[i];
    own.resize(static_cast<size_t>(stock.layer->experts()) * stock.layer->layout.parts[i].rows);
    check(cudaMemcpyAsync(own.data(), *biases[i], own.size() * sizeof(float), cudaMemcpyDeviceToHost,
                          device_.stream));
    *biases[i] = own.data();
  }
  device_.wait();
  host_->add_layer(std::move(parts), stock.copy.panels(0));
}

void CachedExperts::reserve(int rows) {
  readers_.reset();
  const auto [experts, chosen, width, hidden] = mixer_.sizes();
  const int picks = rows * chosen;
  routed_ = device_.allocate(2 * sizeof(Choice) * picks);
  routed_copy_ = allocate_pinned(2 * sizeof(Choice) * picks);
  if (host_) normed_ = device_.allocate(sizeof(float) * rows * width);
  sorted_picks_ = allocate_pinned(mixer_.most_sorted_bytes());
  if (link_) return;  // only the steps' limit has changed

  if (host_) {
    host_inputs_ = allocate_pinned(sizeof(float) * HostExperts::kMaxRows * width);
    host_outputs_ = allocate_pinned(sizeof(float) * HostExperts::kMaxRows * width);
    host_inputs_ready_ = make_event();
    host_groups_.reserve(experts);
    host_->reserve();
  }
  counts_.reserve(experts);
  next_ranks_.resize(experts);
  needs_.reserve(experts);
  pinned_.reserve(2 * static_cast<size_t>(experts));
  transit_ = device_.allocate(kTransitCells * slot_bytes_);
  for (Event& event : waves_done_) event = make_event();
  link_.emplace(device_, most_panel_bytes_);
  const int64_t own_slots =
      std::max<int64_t>(options_.bytes - options_.lent_bytes, 0) / static_cast<int64_t>(slot_bytes_);
  slots_.emplace(device_, *link_, cache_, slot_bytes_, std::min<int64_t>(own_slots, cache_.experts()));
  resize(options_.bytes);

  // Last, so that what may be pinned goes to the small buffers above first.
  for (Stock& stock : stocks_) {
    if (!stock.copy.pin()) break;
  }
  for (Stock& stock : stocks_) try_link(stock);
  fetched_bytes_ = 0;
}

// Sends every expert once, which refuses the weights that loading a resident one would, and times the link.
void CachedExperts::try_link(Stock& stock) {
  const int experts = stock.layer->experts();
  fetch(transit_cell(0), *stock.layer, 0);  // a kernel's first launch loads it
  link_->drain();
  const auto start = std::chrono::steady_clock::now();
  for (int expert = 1; expert < experts; ++expert) fetch(transit_cell(0), *stock.layer, expert);
  link_->check_range();
  const std::chrono::duration<double> taken = std::chrono::steady_clock::now() - start;
  stock.copy_seconds = taken.count() / std::max(experts - 1, 1);
}

void CachedExperts::resize(int64_t bytes) {
  if (!slots_) return;
  const int64_t slots = std::clamp<int64_t>(
      std::min(bytes, options_.bytes) / static_cast<int64_t>(slot_bytes_), 0, cache_.experts());
  slots_->resize(static_cast<int>(slots));
}

ExpertUsage CachedExperts::usage() const {
  return {cache_.capacity() * static_cast<int64_t>(slot_bytes_), fetched_bytes_, cache_.decoding(),
          cache_.prefilling()};
}

void CachedExperts::mix(Rows sum, Rows x, const ExpertLayer& any_layer, const Batch& batch) {
  const auto& layer = static_cast<const Layer&>(any_layer);
  const int chosen = layer.parts.routing.chosen;
  const Routed routed = route(x, layer, batch);
  const int allowed = allowance_.next(static_cast<int>(link_->sent() - link_->arrived()));
  find_needs(layer, routed.choices, x.count, decodes(batch));

  // A prompt needs nearly every expert once, so it takes only slots that are empty.
  const bool may_evict = batch.rows() <= kNarrowTokens;
  const Division division = divide(layer, may_evict);
  send_picks(routed.choices, chosen, needs_.size() - division.left.size());
  const Rows host_inputs = send_to_host(x, layer, division.left);
  compute_on_device(layer, division, x.count);
  if (may_evict) fetch_ahead(layer, division.left, routed.guesses, allowed);
  compute_on_host(host_inputs, layer, division.left, x.count * chosen);
  mixer_.add(sum, routed_.as<Choice>().data(), chosen);

  for (const int slot : pinned_) cache_.unpin(slot);
  pinned_.clear();
}

// The residual changes little from one layer to the next, so the next router can read it already.
CachedExperts::Routed CachedExperts::route(Rows x, const Layer& layer, const Batch& batch) {
  const Stock* next = layer.number + 1 < cache_.layers() ? &stocks_[layer.number + 1] : nullptr;
  const bool guesses = options_.prefetches && batch.rows() <= kNarrowTokens && cache_.capacity() > 0 &&
                       next != nullptr && next->copy.is_pinned() && next->layer->width() == x.width;
  const auto lay_out = [&](std::byte* memory) {
    const std::span choices(reinterpret_cast<Choice*>(memory), x.count * layer.parts.routing.chosen);
    const std::span guessed(choices.data() + choices.size(),
                            guesses ? x.count * next->layer->parts.routing.chosen : 0);
    return Routed{choices, guessed};
  };
  std::byte* memory = routed_.as<std::byte>().data();
  const Routed there = lay_out(memory);
  if (guesses) mixer_.route(there.guesses.data(), x, *next->layer, batch);
  mixer_.route(there.choices.data(), x, layer, batch);
  const size_t bytes = there.choices.size_bytes() + there.guesses.size_bytes();
  check(cudaMemcpyAsync(routed_copy_.get(), memory, bytes, cudaMemcpyDeviceToHost, device_.stream));
  link_->catch_up();
  return lay_out(routed_copy_.get());
}

// In the order in which they would be here. Of the absent, those with the fewest picks come last, because the
// CPU is quickest with them.
void CachedExperts::find_needs(const Layer& layer, std::span<const Choice> choices, int rows,
                               bool is_decoding) {
  counts_.assign(layer.experts(), 0);
  for (const Choice& choice : choices) ++counts_[choice.expert];
  cache_.look_up(layer.number, counts_, rows, is_decoding);

  needs_.clear();
  for (int expert = 0; expert < layer.experts(); ++expert) {
    if (counts_[expert] == 0) continue;
    Need& need = needs_.emplace_back(Need{expert, counts_[expert], cache_.slot_of(layer.number, expert), 0});
    if (need.slot == kNowhere) continue;
    pin(need.slot);
    need.place = static_cast<int>(std::max<int64_t>((*slots_)[need.slot].ticket - link_->arrived(), 0));
  }
  std::ranges::sort(needs_, {}, [](const Need& need) {
    return std::tuple(need.slot == kNowhere, need.place, -need.picks, need.expert);
  });
  auto place = static_cast<int>(link_->sent() - link_->arrived());
  for (Need& need : needs_) {
    if (need.slot == kNowhere) need.place = ++place;
  }
}

size_t CachedExperts::count_for_host(const Layer& layer) const {
  if (!host_) return 0;
  const Stock& stock = stocks_[layer.number];
  MissSplit split(stock.copy_seconds, !stock.copy.is_pinned());
  size_t count = 0;
  for (int picks = 0; count < needs_.size(); ++count) {
    const Need& need = needs_[needs_.size() - 1 - count];
    picks += need.picks;
    if (need.place == 0 || picks > HostExperts::kMaxRows ||
        !split.takes(need.place, host_->seconds(layer.number, need.picks)))
      break;
  }
  return count;
}

// Starts to fetch the misses that get a slot.
CachedExperts::Division CachedExperts::divide(const Layer& layer, bool may_evict) {
  const std::span all(needs_);
  const auto left = all.end() - static_cast<ptrdiff_t>(count_for_host(layer));
  const auto arriving = std::ranges::find_if(all, [](const Need& need) { return need.place > 0; });
  auto passing = all.begin();
  for (; passing != left && (passing->slot != kNowhere || has_room(may_evict)); ++passing) {
    if (passing->slot == kNowhere) passing->slot = admit(layer, passing->expert, false);
    passing->tiles = (*slots_)[passing->slot].cell;
  }
  for (auto need = passing; need != left; ++need) need->tiles = transit_cell(need - passing);
  return {{all.begin(), arriving}, {arriving, passing}, {passing, left}, {left, all.end()}};
}

void CachedExperts::send_picks(std::span<const Choice> choices, int chosen, size_t needs_on_device) {
  const int picks = static_cast<int>(choices.size());
  const SortedPicks sorted = Mixer::lay_out(sorted_picks_.get(), picks);
  const int most = group_picks(picks / chosen);
  int rank = 0, groups = 0;
  for (size_t i = 0; i < needs_.size(); rank += needs_[i++].picks) {
    const Need& need = needs_[i];
    next_ranks_[need.expert] = rank;
    for (int done = 0; i < needs_on_device && done < need.picks; done += most)
      sorted.groups[groups++] = {need.tiles, need.expert, rank + done, std::min(need.picks - done, most)};
  }
  for (int pick = 0; pick < picks; ++pick) {
    sorted.ranks[pick] = next_ranks_[choices[pick].expert]++;
    sorted.rows[sorted.ranks[pick]] = pick / chosen;
  }
  std::fill_n(sorted.peaks, picks, 0);
  pull(device_, mixer_.sorted(), sorted_picks_.get(), Mixer::sorted_bytes(picks, groups));
}

void CachedExperts::compute_on_device(const Layer& layer, const Division& division, int rows) {
  Mixer::Wave wave{};
  const auto compute = [&](std::span<const Need> needs) {
    wave = {wave.first_group + wave.groups, 0, wave.first_rank + wave.count, 0};
    for (const Need& need : needs) {
      wave.groups += divide_up(need.picks, group_picks(rows));
      wave.count += need.picks;
    }
    if (!needs.empty()) mixer_.compute(layer, wave);
  };

  compute(division.present);
  // The last has the latest ticket.
  if (!division.arriving.empty()) link_->await((*slots_)[division.arriving.back().slot].ticket);
  compute(division.arriving);
  for (size_t first = 0; first < division.passing.size(); first += kWaveExperts) {
    const std::span needs =
        division.passing.subspan(first, std::min(kWaveExperts, division.passing.size() - first));
    cudaEvent_t done = waves_done_[first / kWaveExperts % 2].get();  // the last wave in these cells
    for (const Need& need : needs) fetch(need.tiles, layer, need.expert, done);
    link_->await_all();
    compute(needs);
    check(cudaEventRecord(done, device_.stream));
  }
}

// What the next layer will probably need, surest first, and then what the CPU stood in for, which would
// otherwise never reach the cache.
void CachedExperts::fetch_ahead(const Layer& layer, std::span<const Need> left, std::span<Choice> guesses,
                                int allowed) {
  const auto offer = [&](const Layer& owner, int expert, bool is_guess) {
    if (allowed == 0 || cache_.slot_of(owner.number, expert) != kNowhere || !has_room(true)) return;
    admit(owner, expert, is_guess);
    allowed = stocks_[owner.number].copy.is_pinned() ? allowed - 1 : 0;
  };
  for (const Choice& guess : guesses) {
    const int slot = cache_.slot_of(layer.number + 1, guess.expert);
    if (slot != kNowhere && std::ranges::count(pinned_, slot) == 0) pin(slot);
  }
  // By their bits, which unlike floats have an order even when the model has gone to NaN.
  std::ranges::sort(guesses, std::greater(),
                    [](const Choice& guess) { return std::bit_cast<uint32_t>(guess.weight); });
  for (const Choice& guess : guesses) offer(*stocks_[layer.number + 1].layer, guess.expert, true);
  for (const Need& need : left) offer(layer, need.expert, false);
}

// Starts to send the inputs of the picks that are left to the CPU, which have the last ranks.
Rows CachedExperts::send_to_host(Rows x, const Layer& layer, std::span<const Need> left) {
  Rows inputs{reinterpret_cast<float*>(host_inputs_.get()), 0, x.width};
  if (left.empty()) return inputs;
  for (const Need& need : left) inputs.count += need.picks;
  const int picks = x.count * layer.parts.routing.chosen;
  const Rows normed{normed_.as<float>().data(), x.count, x.width};
  normalize(device_, normed, x, layer.parts.norm);
  gather(device_, inputs, normed, Mixer::lay_out(mixer_.sorted(), picks).rows + picks - inputs.count);
  check(cudaEventRecord(host_inputs_ready_.get(), device_.stream));
  return inputs;
}

void CachedExperts::compute_on_host(Rows inputs, const Layer& layer, std::span<const Need> left, int picks) {
  if (left.empty()) return;
  host_groups_.clear();
  for (const Need& need : left) host_groups_.push_back({need.expert, need.picks});
  check(cudaEventSynchronize(host_inputs_ready_.get()));
  const Rows outputs{reinterpret_cast<float*>(host_outputs_.get()), inputs.count, inputs.width};
  host_->compute(outputs, inputs, layer.number, host_groups_);
  pull(device_, Rows{mixer_.outputs(), picks, outputs.width}.row(picks - inputs.count), outputs.data,
       outputs.size() * sizeof(float));
}

bool CachedExperts::has_room(bool may_evict) const {
  return (may_evict ? std::ssize(pinned_) : slots_->filled()) < cache_.capacity();
}

int CachedExperts::admit(const Layer& layer, int expert, bool is_guess) {
  const int slot = cache_.admit(layer.number, expert, is_guess);
  pin(slot);
  slots_->fill(slot, fetch((*slots_)[slot].cell, layer, expert));
  return slot;
}

ExpertLink::Ticket CachedExperts::fetch(std::byte* tiles, const Layer& layer, int expert, cudaEvent_t after) {
  fetched_bytes_ += static_cast<int64_t>(layer.layout.panel_bytes);
  return link_->fetch(tiles, stocks_[layer.number].copy.panels(expert), layer.layout, after);
}

void CachedExperts::pin(int slot) {
  cache_.pin(slot);
  pinned_.push_back(slot);
}

std::byte* CachedExperts::transit_cell(size_t index) const {
  return &transit_.as<std::byte>()[index % kTransitCells * slot_bytes_];
}

}  // namespace turing::cuda
