#include "server/openai/response_store.hpp"

namespace turing::server::openai {
namespace {

constexpr size_t kBookkeeping = 320;

// Without its images' own.
size_t bytes_of(const StoredResponse& stored) {
  return kBookkeeping + stored.response.size() + stored.history.size() +
         stored.images.size() * sizeof(std::shared_ptr<const ImageFile>);
}

size_t bytes_of(const ImageFile& image) { return kBookkeeping + image.bytes.capacity(); }

}  // namespace

bool ResponseStore::put(int tenant, StoredResponse stored) {
  size_t bytes = bytes_of(stored);
  for (const auto& image : stored.images) bytes += bytes_of(*image);
  if (bytes > kBytesPerTenant) return false;
  stored.response.shrink_to_fit();
  stored.history.shrink_to_fit();

  const std::scoped_lock lock(mutex_);
  Shelf& shelf = shelves_[tenant];
  shelf.add(std::move(stored));
  while (shelf.bytes > kBytesPerTenant) shelf.erase(shelf.entries.front()->id);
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

void ResponseStore::Shelf::add(StoredResponse stored) {
  bytes += bytes_of(stored);
  for (const auto& image : stored.images) {
    if (uses[image.get()]++ == 0) bytes += bytes_of(*image);
  }
  const auto entry = entries.insert(entries.end(), std::make_shared<StoredResponse>(std::move(stored)));
  by_id[(*entry)->id] = entry;
}

void ResponseStore::Shelf::erase(std::string_view id) {
  const auto node = by_id.extract(id);
  if (node.empty()) return;
  const StoredResponse& stored = **node.mapped();
  bytes -= bytes_of(stored);
  for (const auto& image : stored.images) {
    if (--uses[image.get()] > 0) continue;
    uses.erase(image.get());
    bytes -= bytes_of(*image);
  }
  entries.erase(node.mapped());
}

}  // namespace turing::server::openai
