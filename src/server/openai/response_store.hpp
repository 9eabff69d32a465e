#pragma once

#include <list>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "base/image_file.hpp"

namespace turing::server::openai {

struct StoredResponse {
  std::string id;
  std::string response;  // JSON, as it was sent
  std::string history;   // JSON: the messages so far, with this reply and without `instructions`
  std::vector<std::shared_ptr<const ImageFile>> images;  // which a conversation's responses share
};

// The latest responses, in memory. A tenant can neither see another's nor crowd them out. Thread-safe.
class ResponseStore {
 public:
  static constexpr size_t kBytesPerTenant = 32 << 20;

  // Forgets the least recently used to make room. Returns false for one that is too large by itself.
  bool put(int tenant, StoredResponse stored);
  // Null when there is none.
  std::shared_ptr<const StoredResponse> find(int tenant, std::string_view id);
  void erase(int tenant, std::string_view id);

 private:
  using Entries = std::list<std::shared_ptr<const StoredResponse>>;
  struct Shelf {
    void add(StoredResponse stored);
    void erase(std::string_view id);

    Entries entries;                                      // the least recently used first
    std::map<std::string_view, Entries::iterator> by_id;  // the keys lie in the entries
    std::map<const ImageFile*, int> uses;                 // an image counts once
    size_t bytes = 0;
  };

  std::mutex mutex_;
  std::map<int, Shelf> shelves_;
};

}  // namespace turing::server::openai
