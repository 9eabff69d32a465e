#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/error.hpp"
#include "base/tile.hpp"
#include "base/token.hpp"
#include "text/reply/form.hpp"

namespace turing {

class Adapter;
class Given;
struct VisionInfo;

namespace grammar {
class Binding;
}

// In the order in which they apply. Each default changes nothing.
struct Sampling {
  std::map<int64_t, float> logit_bias;   // by token; wide, so that no caller has to narrow a user's number
  float repetition_penalty = 1;          // over the prompt and the reply
  std::optional<int> repetition_window;  // that penalty sees only this many of the last tokens
  float presence_penalty = 0;            // these two over the reply alone
  float frequency_penalty = 0;
  float temperature = 1;  // 0 takes the likeliest token
  int top_k = 0;
  float top_p = 1;
  float min_p = 0;
  std::optional<uint64_t> seed;  // drawn at random when absent
};

// After this many tokens of a thought, the closing ones are written for the model.
struct ThoughtBudget {
  int tokens;
  std::vector<Token> closing;  // not empty
};

// In the order of their priority.
enum class Lane : uint8_t { kInteractive, kBatch, kBackground };
inline constexpr std::array kLaneNames{"interactive", "batch", "background"};
// How long a request of each lane waits, for room or for its adapter, before it goes ahead of the higher
// ones.
inline constexpr std::array kOverdueSteps{0, 256, 1024};

// A tile's tokens take the places of the prompt's, from `position` on.
struct PlacedTile {
  int position;
  std::shared_ptr<const Tile> tile;
};

// Whether a prompt's keys and values are mapped from a smaller model's, in an engine that has a `Prefiller`.
enum class Prefill : uint8_t {
  kAuto,  // if it is long and plain text, has no adapter, and is not scored
  kExact,
  kTransferred,  // however short, and up to any scored tokens; or the request is refused
};
inline constexpr std::array kPrefillNames{"auto", "exact", "transferred"};

inline constexpr int kMostDraftTokens = 16;

struct Request {
  std::vector<Token> prompt;
  std::vector<PlacedTile> tiles;  // ascending
  int second_text = 0;            // for a model that ranks: the position where the pair's second text starts
  Sampling sampling;
  std::optional<int> max_tokens;  // absent to go on until the context is full
  int min_tokens = 0;             // no end token is chosen, and no stop string counts, before this many
  std::vector<Token> end_tokens;
  std::vector<std::string> stop;  // these count only in the text of a free answer
  ReplyForm form;
  std::shared_ptr<grammar::Binding> binding;  // holds the reply to that form; null leaves it free
  std::optional<ThoughtBudget> thought_budget;
  bool new_text = false;  // the reply is a message of its own, so it drops SentencePiece's opening space
  std::optional<int> logprobs;  // scores each token, with this many of the likeliest beside it
  bool score_prompt = false;    // asks for a `Scored` event for every token of the prompt,
  int first_scored = 1;         // from this position on
  // Under `Modes::sparsity`, the prompt is computed from this position on as a reply is.
  std::optional<int> first_decoded;
  bool use_cache = true;    // may resume from an earlier request's pages, and leaves its own
  std::string cache_scope;  // only requests of one scope share pages
  // Shares pages only with requests that say so too. Theirs may have been through the lossy cold code.
  bool takes_cold_pages = false;
  Lane lane = Lane::kInteractive;
  int draft_tokens = kMostDraftTokens;  // the most that one step checks; it changes no token of the reply
  // Positions in the prompt from which later ones are likely to go another way. Recurrent state is saved
  // there.
  std::vector<int> boundaries;
  std::shared_ptr<const Adapter> adapter;  // a LoRA adapter of the model, or null
  Prefill prefill = Prefill::kAuto;
  std::shared_ptr<const Given> given;  // the keys and values of the prompt's start; null computes them
};

// A request that no amount of waiting would fit.
class TooLong : public Error {
 public:
  TooLong(const std::string& message, int64_t tokens, int limit)
      : Error(message), tokens(tokens), limit(limit) {}

  int64_t tokens;
  int limit;
};

inline constexpr int kMaxLogprobs = 100;
inline constexpr int kMaxStops = 256;
inline constexpr int kMaxStopBytes = 1024;
inline constexpr int kMaxBytesOfAllStops = 16384;
inline constexpr int kMaxEndTokens = 256;
inline constexpr int kMaxScopeBytes = 4096;

// The name under which the prefix cache keeps a scope's pages, which differs for any two scopes, kinds of
// page or contents of an adapter. It is the same in every process.
std::string tree_name(std::string_view cache_scope, bool takes_cold_pages, const Adapter* adapter = nullptr);
// The same, but keys and values that are given have a tree of their own.
std::string tree_name(const Request& request);
bool is_given_tree(std::string_view tree);

// All fail, naming the field, on what a model with this vocabulary and context cannot serve.
void check_token(std::string_view field, int64_t token, int vocabulary);
void validate_prompt(const Request& request, int vocabulary, int context);
void validate_tiles(const Request& request, const VisionInfo* vision);  // null for a model of text alone
void validate_settings(const Request& request, int vocabulary);

}  // namespace turing
