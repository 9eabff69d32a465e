#include "engine/tile_cache.hpp"

#include <algorithm>
#include <tuple>

namespace turing {
namespace {

constexpr int64_t kLeastBytes = 16 << 20;
constexpr int64_t kMostBytes = 512 << 20;
constexpr size_t kMostKeys = 1 << 14;

int64_t bytes_of(const std::vector<float>& values) { return std::ssize(values) * int{sizeof(float)}; }

}  // namespace

int64_t tile_cache_bytes(const ModelInfo& info) {
  return info.vision ? std::clamp(info.weight_bytes / 8, kLeastBytes, kMostBytes) : 0;
}

std::vector<TileSpan> TileCache::add(RequestId id, const Request& request) {
  std::vector<TileSpan> spans;
  if (!info_.vision) return spans;
  const int side = info_.vision->token_pixels;
  for (const auto& [position, tile] : request.tiles) {
    const Token key = key_for(*tile, request);
    Entry& entry = entries_.at(key);
    entry.holders.emplace(id, tile);
    entry.last_use = ++uses_;
    held_[id].insert(key);
    spans.push_back({key, position, tile->pixels.height / side, tile->pixels.width / side});
  }
  return spans;
}

void TileCache::remove(RequestId id) {
  const auto held = held_.extract(id);
  if (held.empty()) return;
  for (const Token key : held.mapped()) {
    Entry& entry = entries_.at(key);
    entry.holders.erase(id);
    if (!entry.holders.empty()) continue;
    entry.is_awaited = false;
    if (key_in_progress_ == key) in_progress_.reset();
    if (!entry.name) forget(key);
  }
  trim();
}

int64_t TileCache::encode(const std::array<Token, 2>& keys, int64_t multiplications) {
  if (in_progress_ == nullptr) {
    key_in_progress_ = keys[encoded_tiles_ % 2];
    in_progress_ = entries_.at(key_in_progress_).holders.begin()->second;
    encoder_->begin(in_progress_->pixels);
  }
  Entry& entry = entries_.at(key_in_progress_);
  const int64_t made = encoder_->advance(multiplications);
  if (!encoder_->done()) return made;
  entry.values = encoder_->take();
  entry.is_awaited = true;
  bytes_ += bytes_of(entry.values);
  in_progress_.reset();
  ++encoded_tiles_;
  trim();
  return made;
}

std::vector<ImageRows> TileCache::read(std::span<const StepPlan::TileRows> rows) {
  std::vector<ImageRows> images;
  if (!info_.vision) return images;
  const size_t width = info_.width;
  for (const auto [key, first_token, first_row, count] : rows) {
    Entry& entry = entries_.at(key);
    const size_t plane = entry.values.size() / info_.vision->planes;
    entry.is_awaited = (first_token + count) * width < plane;
    entry.last_use = ++uses_;
    images.push_back({first_row, count, &entry.values[first_token * width], plane});
  }
  return images;
}

// Keys come round again after two billion tiles, when no page is left of any that was forgotten.
Token TileCache::key_for(const Tile& tile, const Request& request) {
  const Keys::key_type name{tile.digest, request.cache_scope};
  if (const auto known = keys_.find(name); request.use_cache && known != keys_.end()) return known->second;
  do {
    last_key_ = last_key_ == INT32_MIN ? -1 : last_key_ - 1;
  } while (entries_.contains(last_key_));
  Entry& entry = entries_[last_key_];
  if (request.use_cache) entry.name = keys_.emplace(name, last_key_).first;
  return last_key_;
}

void TileCache::drop_values(Entry& entry) {
  bytes_ -= bytes_of(entry.values);
  entry.values = std::vector<float>();
}

void TileCache::forget(Token key) {
  Entry& entry = entries_.at(key);
  drop_values(entry);
  if (entry.name) keys_.erase(*entry.name);
  entries_.erase(key);
}

// What no request holds gives way first, and then what was used longest ago.
void TileCache::trim() {
  if (bytes_ <= most_bytes_ && entries_.size() <= kMostKeys) return;
  std::vector<std::tuple<bool, int64_t, Token>> order;
  for (const auto& [key, entry] : entries_) {
    if (!entry.is_awaited) order.emplace_back(!entry.holders.empty(), entry.last_use, key);
  }
  std::ranges::sort(order);
  for (const auto& [is_held, last_use, key] : order) {
    if (bytes_ > most_bytes_) drop_values(entries_.at(key));
    if (entries_.size() > kMostKeys && !is_held) forget(key);
  }
}

}  // namespace turing
