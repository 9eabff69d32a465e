#pragma once

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "engine/request.hpp"
#include "engine/scheduling/step_plan.hpp"
#include "models/model.hpp"

namespace turing {

// What encoded tiles may take, besides those that a sequence is reading.
int64_t tile_cache_bytes(const ModelInfo& info);

// The tiles of requests, and the tokens that the encoder made of them. A tile's key is a negative token that
// stands for its content within one scope, so the prefix cache tells tiles apart as it does words. A key
// outlives the tile's tokens, which are not needed while the pages that were computed from them last.
class TileCache {
 public:
  // Borrows the model, which has reserved.
  explicit TileCache(Model& model)
      : info_(model.info()), encoder_(model.image_encoder()), most_bytes_(tile_cache_bytes(info_)) {}

  // Holds a valid request's tiles until it is removed.
  std::vector<TileSpan> add(RequestId id, const Request& request);
  void remove(RequestId id);

  bool is_encoded(Token key) const { return !entries_.at(key).values.empty(); }
  // Works on this tile, or on one that was begun earlier and is still held. Returns the multiplications made.
  int64_t encode(Token key, int64_t multiplications);
  // Valid until the cache next changes.
  std::vector<ImageRows> read(std::span<const StepPlan::TileRows> rows);

  int64_t encoded_tiles() const { return encoded_tiles_; }

 private:
  using Keys = std::map<std::pair<Tile::Digest, std::string>, Token>;

  struct Entry {
    std::optional<Keys::iterator> name;  // absent for a request that uses no cache
    std::shared_ptr<const Tile> tile;    // while it is held
    int holders = 0;
    std::vector<float> values;
    bool is_awaited = false;  // a sequence has yet to read the last of them
    int64_t last_use = 0;
  };

  Token key_for(const Tile& tile, const Request& request);
  void drop_values(Entry& entry);
  void forget(Token key);
  void trim();

  const ModelInfo& info_;
  ImageEncoder* encoder_;
  int64_t most_bytes_;
  Keys keys_;
  std::map<Token, Entry> entries_;
  std::map<RequestId, std::vector<Token>> held_;
  std::optional<Token> in_progress_;
  Token last_key_ = 0;
  int64_t uses_ = 0;
  int64_t bytes_ = 0;
  int64_t encoded_tiles_ = 0;
};

}  // namespace turing
