#include "server/model_pool.hpp"

#include <algorithm>

#include "base/platform.hpp"
#include "server/problem.hpp"

namespace turing::server {
namespace {

using namespace std::chrono_literals;

// A model that comes on demand leaves some room, so that a small one can join it.
constexpr double kOnDemandCacheShare = 0.75;
constexpr KeepAlive kForever{-1};
constexpr KeepAlive kLongestKeepAlive = std::chrono::years(100);

// Clients know a model by its name alone.
std::string without_path(std::string message, const ModelName& model) {
  const std::string path = model.path;
  for (size_t at = 0; (at = message.find(path, at)) != std::string::npos; at += model.name.size()) {
    message.replace(at, path.size(), model.name);
  }
  return message;
}

}  // namespace

struct ModelPool::Slot {
  ModelName name;
  KeepAlive keep_alive;
  double cache_share;
  std::unique_ptr<ServedModel> model;  // null until it has loaded
  std::optional<std::string> failure;
  int users = 0;  // those waiting for it included
  Clock::time_point last_use = Clock::now();
  bool retiring = false;    // it takes no new users
  bool needs_room = false;  // it waits for a retiring model to go

  Clock::time_point expiry() const {
    if (users > 0) return Clock::time_point::max();
    if (retiring || model == nullptr || model->engine().broken()) return {};
    if (keep_alive < 0s) return Clock::time_point::max();
    return after(keep_alive, last_use);
  }
};

ModelPool::ModelPool(PoolOptions options)
    : options_(std::move(options)),
      host_bytes_(available_memory()),
      next_cache_share_(kOnDemandCacheShare),
      keeper_([this] { keep(); }) {}

ModelPool::~ModelPool() {
  {
    const Lock lock(mutex_);
    stopping_ = true;
  }
  changed_.notify_all();
  keeper_.join();
}

std::shared_ptr<ModelPool::Slot> ModelPool::slot_for(const ModelName& model) {
  for (const auto& slot : slots_) {
    if (slot->model != nullptr && slot->model->engine().broken()) slot->retiring = true;
    if (slot->name.path == model.path && !slot->retiring) return slot;
  }
  const KeepAlive keep_alive =
      std::ranges::count(preloaded_, model.path) > 0 ? kForever : options_.keep_alive;
  const double cache_share = std::exchange(next_cache_share_, kOnDemandCacheShare);
  return slots_.emplace_back(std::make_shared<Slot>(Slot{model, keep_alive, cache_share}));
}

void ModelPool::preload(const ModelName& model, int models_left) {
  {
    const Lock lock(mutex_);
    preloaded_.push_back(model.path);
    next_cache_share_ = 1.0 / models_left;
  }
  lease(model, std::nullopt, [] {});
}

Lease ModelPool::lease(const ModelName& model, std::optional<KeepAlive> keep_alive,
                       FunctionRef<void()> while_waiting) {
  Lock lock(mutex_);
  const std::shared_ptr<Slot> slot = slot_for(model);
  if (keep_alive) slot->keep_alive = std::min(*keep_alive, kLongestKeepAlive);
  ++slot->users;
  lock.unlock();
  const std::shared_ptr<void> use(nullptr, [this, slot](void*) {
    const Lock held(mutex_);
    --slot->users;
    slot->last_use = Clock::now();
    changed_.notify_all();
  });
  const auto is_settled = [&] {
    Lock held(mutex_);
    if (slot->model == nullptr) changed_.notify_all();
    return changed_.wait_for(held, 250ms, [&] { return slot->model != nullptr || slot->failure; });
  };
  while (!is_settled()) while_waiting();
  if (slot->failure) throw Problem(400, *slot->failure, "model_not_loaded", "model");
  return {use, slot->model.get()};
}

void ModelPool::unload(const ModelName& model) {
  const Lock lock(mutex_);
  for (const auto& slot : slots_) slot->retiring = slot->retiring || slot->name.path == model.path;
  changed_.notify_all();
}

std::vector<LoadedModel> ModelPool::loaded() const {
  const Lock lock(mutex_);
  std::vector<LoadedModel> models;
  for (const auto& slot : slots_) {
    if (slot->model == nullptr || slot->expiry() <= Clock::now()) continue;
    ServedModel& model = *slot->model;
    models.push_back(
        {slot->name, model.device(), model.reserved_bytes(), model.context(), model.engine().load()});
    if (slot->keep_alive < 0s) continue;
    const KeepAlive left = slot->users > 0 ? slot->keep_alive : KeepAlive(slot->expiry() - Clock::now());
    models.back().expires = std::chrono::system_clock::now() + std::chrono::ceil<Clock::duration>(left);
  }
  return models;
}

// The keeper's thread alone loads, unloads and removes slots.
void ModelPool::keep() {
  Lock lock(mutex_);
  while (!stopping_) {
    if (unload_one(lock) || load_one(lock)) continue;
    auto next = Clock::now() + 1h;
    for (const auto& slot : slots_) next = std::min(next, slot->expiry());
    changed_.wait_until(lock, next);
  }
}

bool ModelPool::unload_one(Lock& lock) {
  const auto due =
      std::ranges::find_if(slots_, [](const auto& slot) { return slot->expiry() <= Clock::now(); });
  if (due == slots_.end()) return false;
  std::unique_ptr<ServedModel> model = std::move((*due)->model);
  slots_.erase(due);
  if (model == nullptr) return true;
  lock.unlock();
  options_.runtime.on_notice(fmt::format("unloading {}", model->name()));
  model.reset();
  lock.lock();
  return true;
}

bool ModelPool::load_one(Lock& lock) {
  const auto wanted =
      std::ranges::find_if(slots_, [](const auto& slot) { return !slot->model && !slot->failure; });
  if (wanted == slots_.end()) return false;
  Slot& slot = **wanted;
  const auto is_leaving = [](const auto& other) { return other->model != nullptr && other->retiring; };
  const bool room_is_coming = std::ranges::any_of(slots_, is_leaving);
  const auto is_same = [&](const auto& other) { return other->model && other->name.path == slot.name.path; };
  if ((slot.needs_room && room_is_coming) || std::ranges::any_of(slots_, is_same)) return false;
  load(slot, lock);
  changed_.notify_all();
  return true;
}

void ModelPool::load(Slot& slot, Lock& lock) {
  Room room = room_for(slot);
  std::unique_ptr<ServedModel> model;
  std::string failure;
  bool others_are_in_the_way = false;
  lock.unlock();
  try {
    const auto start = Clock::now();
    ModelFiles files = open_model(slot.name.path.string(), options_.quant);
    // One limit serves all models, and some have less.
    room.options.context = std::min(room.options.context, files.info.context);
    const int64_t least = least_bytes(files.info, room.options.context);
    const bool could_fit = least <= room.when_alone;
    // Loading regardless would cut the context short.
    others_are_in_the_way = could_fit && room.options.memory > 0 && least > room.options.memory;
    try {
      if (!others_are_in_the_way)
        model = std::make_unique<ServedModel>(slot.name.name, std::move(files), room.options);
    } catch (const OutOfMemory& error) {
      others_are_in_the_way = could_fit;
      failure = error.what();
    }
    if (model != nullptr) {
      options_.runtime.on_notice(
          fmt::format("loaded {} in {:.1f} s: a context of {} tokens, a cache of {}, up to {} of memory",
                      slot.name.name, KeepAlive(Clock::now() - start).count(), model->context(),
                      model->engine().load().pages * kPageTokens, format_bytes(model->reserved_bytes())));
    }
  } catch (const std::exception& error) {
    failure = error.what();
  }
  lock.lock();
  slot.model = std::move(model);
  slot.needs_room = others_are_in_the_way && make_way_for(slot);
  if (slot.model != nullptr || slot.needs_room) return;
  slot.failure = fmt::format("cannot load {}: {}", slot.name.name, without_path(failure, slot.name));
  slot.retiring = true;
}

ModelPool::Room ModelPool::room_for(const Slot& slot) const {
  const int64_t limit = options_.runtime.memory;
  Room room{options_.runtime, limit > 0 ? limit : host_bytes_};
  room.options.cache_share = slot.cache_share;
  room.options.fill_cache = limit > 0;
  // The system counts a cache as free until it fills, so what is promised is counted here. A GPU counts its
  // own.
  int64_t promised = 0;
  for (const auto& other : slots_) {
    if (other->model == nullptr) continue;
    const bool is_on_gpu = other->model->device() == Device::kCuda;
    if (limit > 0 || !is_on_gpu) promised += other->model->reserved_bytes();
    if (is_on_gpu) room.options.device = Device::kCuda;  // rather than settle for the CPU
  }
  if (promised > 0) room.options.memory = std::max<int64_t>(room.when_alone - promised, 1);
  if (limit == 0 && room.options.device == Device::kCuda) room.when_alone = INT64_MAX;
  return room;
}

// An idle model goes before a busy one, which first finishes the requests that it has.
bool ModelPool::make_way_for(const Slot& newcomer) {
  Slot* least = nullptr;
  const auto rank = [](const Slot& slot) {
    return std::tuple(!slot.retiring, slot.users > 0, slot.last_use);
  };
  for (const auto& slot : slots_) {
    if (slot->model != nullptr && (least == nullptr || rank(*slot) < rank(*least))) least = slot.get();
  }
  if (least == nullptr) return false;
  options_.runtime.on_notice(
      fmt::format("{} waits for {} to free its memory", newcomer.name.name, least->name.name));
  least->retiring = true;
  return true;
}

}  // namespace turing::server
