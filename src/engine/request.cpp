#include "engine/request.hpp"

#include <cmath>
#include <utility>

#include "adapters/adapter.hpp"
#include "base/error.hpp"
#include "engine/given.hpp"
#include "models/vision/image_encoder.hpp"
#include "text/tokenizer/utf8.hpp"

namespace turing {
namespace {

constexpr std::string_view kGivenTree = "given ";

// Callers state what must hold, so NaN fails every check.
template <class Number>
void check(const char* field, Number value, bool holds, const char* expected) {
  if (!holds || !std::isfinite(value)) fail("{} is {}, but must be {}", field, value, expected);
}

void check_sampling(const Sampling& s, int vocabulary) {
  for (const auto& [token, bias] : s.logit_bias) {
    check_token("logit_bias", token, vocabulary);
    if (bias != -INFINITY) check("a logit_bias", bias, true, "finite or -inf");
  }
  check("repetition_penalty", s.repetition_penalty, s.repetition_penalty > 0, "finite and above 0");
  if (s.repetition_window)
    check("repetition_window", *s.repetition_window, *s.repetition_window >= 0, "at least 0");
  check("presence_penalty", s.presence_penalty, true, "finite");
  check("frequency_penalty", s.frequency_penalty, true, "finite");
  check("temperature", s.temperature, s.temperature >= 0, "finite and at least 0");
  check("top_k", s.top_k, s.top_k >= 0, "at least 0");
  check("top_p", s.top_p, s.top_p >= 0 && s.top_p <= 1, "from 0 to 1");
  check("min_p", s.min_p, s.min_p >= 0 && s.min_p <= 1, "from 0 to 1");
}

void check_stops(const std::vector<std::string>& stops) {
  if (stops.size() > kMaxStops) fail("stop has {} strings; the limit is {}", stops.size(), kMaxStops);
  size_t bytes = 0;
  for (const std::string& stop : stops) {
    bytes += stop.size();
    if (stop.empty() || stop.size() > kMaxStopBytes) {
      fail("a stop string has {} bytes, but must have 1 to {}", stop.size(), kMaxStopBytes);
    }
    tokenizer::require_utf8(stop, "a stop string");
  }
  if (bytes > kMaxBytesOfAllStops)
    fail("stop has {} bytes in all; the limit is {}", bytes, kMaxBytesOfAllStops);
}

void check_tile(const Bitmap& tile, const VisionInfo& vision) {
  const auto fits = [&](int side) {
    return vision.tile_pixels > 0 ? side == vision.tile_pixels : side > 0 && side % vision.token_pixels == 0;
  };
  const int64_t pixels = int64_t{tile.width} * tile.height;
  if (!fits(tile.width) || !fits(tile.height) || std::ssize(tile.rgb) != 3 * pixels)
    fail("a tile of {} by {} pixels is not of a size that the model reads", tile.width, tile.height);
  if (const int tokens = vision.tokens_in(tile); tokens > vision.most_tokens)
    fail("a tile has {} tokens; the limit is {}", tokens, vision.most_tokens);
}

}  // namespace

std::string tree_name(std::string_view cache_scope, bool takes_cold_pages, const Adapter* adapter) {
  return fmt::format("{}{} {}", takes_cold_pages ? "cold" : "warm",
                     adapter != nullptr ? fmt::format("+{:016x}", adapter->digest()) : "", cache_scope);
}

std::string tree_name(const Request& request) {
  std::string own = tree_name(request.cache_scope, request.takes_cold_pages, request.adapter.get());
  if (request.given == nullptr) return own;
  const std::string& name = request.given->terms.name;
  return fmt::format("{}{}:{} {}", kGivenTree, name.size(), name, own);
}

bool is_given_tree(std::string_view tree) { return tree.starts_with(kGivenTree); }

void check_token(std::string_view field, int64_t token, int vocabulary) {
  if (token < 0 || token >= vocabulary) {
    fail("{} holds token {}, but the vocabulary runs from 0 to {}", field, token, vocabulary - 1);
  }
}

void validate_prompt(const Request& request, int vocabulary, int context) {
  if (request.prompt.empty()) fail("the prompt is empty");
  if (std::ssize(request.prompt) > context) {
    throw TooLong(
        fmt::format("the prompt has {} tokens, but the context holds {}", request.prompt.size(), context),
        std::ssize(request.prompt), context);
  }
  for (const Token token : request.prompt) check_token("the prompt", token, vocabulary);
  check("second_text", request.second_text,
        request.second_text >= 0 && request.second_text <= std::ssize(request.prompt),
        "a position in the prompt");
  check("first_scored", request.first_scored,
        request.first_scored >= 1 && request.first_scored <= std::ssize(request.prompt),
        "from 1 to the prompt's length");
  if (const std::optional<int> first = request.first_decoded)
    check("first_decoded", *first, *first >= 0 && *first <= std::ssize(request.prompt),
          "a position in the prompt");
}

void validate_tiles(const Request& request, const VisionInfo* vision) {
  if (request.tiles.empty()) return;
  if (vision == nullptr) fail("the model does not read images");
  int64_t end = 0;
  for (const auto& [position, tile] : request.tiles) {
    check_tile(tile->pixels, *vision);
    const int64_t previous = std::exchange(end, int64_t{position} + vision->tokens_in(tile->pixels));
    if (position < previous || end > std::ssize(request.prompt))
      fail("the tile at position {} overlaps another, or the end of the prompt", position);
  }
  if (request.score_prompt && request.first_scored < end)
    fail("a prompt with images cannot be scored, except after the last of them");
}

void validate_settings(const Request& request, int vocabulary) {
  check_sampling(request.sampling, vocabulary);
  check_stops(request.stop);
  if (request.end_tokens.size() > kMaxEndTokens) {
    fail("there are {} stop tokens; the limit is {}", request.end_tokens.size(), kMaxEndTokens);
  }
  for (const Token token : request.end_tokens) check_token("stop_token_ids", token, vocabulary);
  if (request.binding && request.end_tokens.empty())
    fail("a format or tools need an end token; the model names none, or ignore_eos is set");
  if (request.max_tokens) check("max_tokens", *request.max_tokens, *request.max_tokens >= 0, "at least 0");
  check("min_tokens", request.min_tokens,
        request.min_tokens >= 0 && request.min_tokens <= request.max_tokens.value_or(request.min_tokens),
        "from 0 to max_tokens");
  if (request.draft_tokens < 0 || request.draft_tokens > kMostDraftTokens)
    fail("draft_tokens is {}, but must be from 0 to {}", request.draft_tokens, kMostDraftTokens);
  if (request.cache_scope.size() > kMaxScopeBytes) {
    fail("the cache's salt makes a scope of {} bytes; the limit is {}", request.cache_scope.size(),
         kMaxScopeBytes);
  }
  if (request.logprobs && (*request.logprobs < 0 || *request.logprobs > kMaxLogprobs)) {
    fail("logprobs is {}, but must be from 0 to {}", *request.logprobs, kMaxLogprobs);
  }
}

}  // namespace turing
