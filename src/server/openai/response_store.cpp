#include "server/openai/response_store.hpp"

namespace turing::server::openai {
namespace {

size_t bytes_of(const StoredResponse& stored) {
  constexpr size_t kBookkeeping = 320;
  return kBookkeeping + stored.response.size() + stored.history.size();
}

}  // namespace

bool ResponseStore::put(int tenant, StoredResponse stored) {
  const size_t bytes = bytes_of(stored);
  if (bytes > kBytesPerTenant) return false;
  stored.response.shrink_to_fit();
  stored.history.shrink_to_fit();

  const std::scoped_lock lock(mutex_);
  Shelf& shelf = shelves_[tenant];
  while (shelf.bytes + bytes > kBytesPerTenant) shelf.erase(shelf.entries.front()->id);
  const auto entry =
      shelf.entries.insert(shelf.entries.end(), std::make_shared<StoredResponse>(std::move(stored)));
  shelf.by_id[(*entry)->id] = entry;
  shelf.bytes += bytes;
  return true;
}

std::shared_ptr<const StoredResponse> ResponseStore::find(int tenant, std::string_view id) {
  const std::scoped_lock lock(mutex_);
  Shelf& shelf = shelves_[tenant];
  const auto found = shelf.by_id.find(id);
  if (found == shelf.by_id.end()) return nullptr;
  shelf.entries.splice(shelf.entries.end(), shelf.entries, found->second);
  return *found->second;
}

void ResponseStore::erase(int tenant, std::string_view id) {
  const std::scoped_lock lock(mutex_);
  shelves_[tenant].erase(id);
}

void ResponseStore::Shelf::erase(std::string_view id) {
  const auto node = by_id.extract(id);
  if (node.empty()) return;
  bytes -= bytes_of(**node.mapped());
  entries.erase(node.mapped());
}

}  // namespace turing::server::openai
