#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <string_view>
#include <unordered_map>

#include "text/grammar/token_index.hpp"

namespace turing::grammar {

// A language over a vocabulary. The replies that it binds share what it learns, from any thread.
class Binding {
 public:
  // Where a reply stands. It is a value, so a reply can go back to an earlier one.
  struct Place {
    Language state;
    bool may_end;
    std::shared_ptr<const TokenMask> allowed;
  };

  Binding(std::shared_ptr<const TokenIndex> tokens, std::unique_ptr<Grammar> grammar, Language start);

  // These fail when they would take too long.
  Place start();
  // `token` is one that the place allows.
  Place after(Language state, Token token);

  // Never waits.
  int64_t bytes() const { return bytes_; }

 private:
  Place place_after(Language state, std::string_view text);

  std::shared_ptr<const TokenIndex> tokens_;
  Language start_;
  std::atomic<int64_t> bytes_;

  std::mutex mutex_;
  std::unique_ptr<Grammar> grammar_;
  std::unordered_map<Language, std::shared_ptr<const TokenMask>> masks_;
};

}  // namespace turing::grammar
