#include "engine/scheduling/adapter_slots.hpp"

#include <algorithm>
#include <tuple>

namespace turing {
namespace {

int rank_of(const AdapterSlots::User& user) {
  const int lane = static_cast<int>(user.lane);
  return user.steps_waited >= kOverdueSteps[lane] ? 0 : lane;
}

}  // namespace

void AdapterSlots::remove(RequestId id) {
  const auto user = users_.extract(id);
  if (!user.empty() && user.mapped().slot != kNone) slots_[user.mapped().slot].users.erase(id);
}

AdapterSlots::Moves AdapterSlots::assign() {
  std::vector<std::pair<int, RequestId>> queue;
  std::set<uint64_t> wanted;
  for (auto& [id, user] : users_) {
    if (user.slot != kNone) continue;
    ++user.steps_waited;
    queue.emplace_back(rank_of(user), id);
    wanted.insert(user.adapter);
  }
  std::ranges::sort(queue);

  Moves moves;
  Room room{static_cast<int>(slots_.size()) - used_slots(), limit_ - used_bytes()};
  std::set<uint64_t> promised;
  for (const auto& [rank, id] : queue) {
    const User& user = users_.at(id);
    const auto holds_it = [&](const Slot& slot) { return slot.is_taken && slot.adapter == user.adapter; };
    if (const auto found = std::ranges::find_if(slots_, holds_it); found != slots_.end()) {
      const auto slot = static_cast<int>(found - slots_.begin());
      if (!room.closed.contains(slot)) join(id, slot);
    } else if (promised.insert(user.adapter).second && make_room(user, room, wanted, moves)) {
      const auto vacant = std::ranges::find(slots_, false, &Slot::is_taken);
      *vacant = {.is_taken = true, .adapter = user.adapter, .bytes = user.bytes};
      join(id, static_cast<int>(vacant - slots_.begin()));
      moves.loading.push_back(id);
    }
  }
  return moves;
}

void AdapterSlots::vacate(int slot) {
  for (const RequestId id : slots_[slot].users) users_.at(id).slot = kNone;
  slots_[slot] = {};
}

int AdapterSlots::used_slots() const {
  return static_cast<int>(std::ranges::count_if(slots_, &Slot::is_taken));
}

int64_t AdapterSlots::used_bytes() const {
  int64_t bytes = 0;
  for (const Slot& slot : slots_) bytes += slot.bytes;
  return bytes;
}

void AdapterSlots::join(RequestId id, int slot) {
  users_.at(id).slot = slot;
  slots_[slot].users.insert(id);
  slots_[slot].last_joined = ++joins_;
}

// One that is overdue displaces nobody: it would only take turns with them.
bool AdapterSlots::yields_to(const Slot& slot, const User& user) const {
  const auto is_lower = [&](RequestId id) { return rank_of(users_.at(id)) > static_cast<int>(user.lane); };
  return slot.is_filled && std::ranges::all_of(slot.users, is_lower);
}

// Takes what the user needs out of `room`, and returns whether it is there now. A closed slot only loses
// users, so it stays the best choice until a better one comes, and the wait ends.
bool AdapterSlots::make_room(const User& user, Room& room, const std::set<uint64_t>& wanted, Moves& moves) {
  std::vector<int> victims;
  for (int slot = 0; slot < std::ssize(slots_); ++slot) {
    if (slots_[slot].is_taken && !room.closed.contains(slot)) victims.push_back(slot);
  }
  std::ranges::sort(victims, {}, [&](int index) {
    const Slot& slot = slots_[index];
    return std::tuple(!yields_to(slot, user), slot.users.size(),
                      slot.users.empty() && wanted.contains(slot.adapter), slot.last_joined);
  });
  size_t count = 0;
  for (--room.slots, room.bytes -= user.bytes; (room.slots < 0 || room.bytes < 0) && count < victims.size();
       ++count) {
    ++room.slots;
    room.bytes += slots_[victims[count]].bytes;
  }
  victims.resize(count);

  if (room.slots < 0 || room.bytes < 0 ||
      !std::ranges::all_of(victims, [&](int slot) { return yields_to(slots_[slot], user); })) {
    room.closed.insert(victims.begin(), victims.end());
    // What those will free beyond this user's need is not there yet.
    room.slots = std::min(room.slots, static_cast<int>(slots_.size()) - used_slots());
    room.bytes = std::min(room.bytes, limit_ - used_bytes());
    return false;
  }
  for (const int slot : victims) {
    moves.displaced.insert(moves.displaced.end(), slots_[slot].users.begin(), slots_[slot].users.end());
    moves.cleared.push_back(slot);
    vacate(slot);
  }
  return true;
}

}  // namespace turing
