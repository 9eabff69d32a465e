#pragma once

#include <map>
#include <memory>
#include <set>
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
  // Goes on with the tile in progress, or else begins one of these two, which take turns. Returns the
  // multiplications made.
  int64_t encode(const std::array<Token, 2>& keys, int64_t multiplications);
  // Valid until the cache next changes.
  std::vector<ImageRows> read(std::span<const StepPlan::TileRows> rows);

  int64_t encoded_tiles() const { return encoded_tiles_; }

 private:
  using Keys = std::map<std::pair<Tile::Digest, std::string>, Token>;

  struct Entry {
    std::optional<Keys::iterator> name;  // absent for a request that uses no cache
    // Each request's own copy, since a tile may keep all of that request's pixels alive.
    std::map<RequestId, std::shared_ptr<const Tile>> holders;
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
  std::map<RequestId, std::set<Token>> held_;
  Token key_in_progress_ = 0;
  std::shared_ptr<const Tile> in_progress_;
  Token last_key_ = 0;
  int64_t uses_ = 0;
  int64_t bytes_ = 0;
  int64_t encoded_tiles_ = 0;
};

}  // namespace turing
