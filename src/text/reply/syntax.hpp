#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

// How a model marks its thoughts and tool calls. One description gives both the grammar that binds a reply
// and the parser that reads it, so the parser has to read only what the grammar allows.
namespace turing {

class Tokenizer;

// The ways to write one piece of markup; the first is the model's usual one. None stands for no text.
// A way is literal text, except for these:
//   ~  white space, up to `kMaxGap` bytes or none
//   #  an id, of 1 to `kMaxIdLength` ASCII letters and digits
//   @  the name of a tool or of an argument
//   ^  the markup ends here, and the rest is what always follows it
using Mark = std::vector<std::string>;

inline constexpr int kMaxGap = 16;
inline constexpr int kMaxIdLength = 32;
inline constexpr int kMaxKeyBytes = 256;

// A reply is: [open thought close] [answer_open] answer [answer_close].
struct ThoughtSyntax {
  Mark open;
  Mark close;
  std::string forced_close;  // plain text, written for a model whose budget is spent; `close` matches it
  Mark answer_open;          // where there is one, the grammar requires it; a way may be empty
  Mark answer_close;
  bool close_starts_turns = false;  // every prompt ends with `close`, which then tells nothing
};

// Calls end a reply: open header arguments footer (separator header arguments footer)* close.
struct CallSyntax {
  enum class Arguments : uint8_t {
    kJson,      // an object
    kTagged,    // (key value value_end)*, where a string is raw text and any other value is JSON
    kBareKeys,  // an object like JSON's, but with bare keys, and with raw strings between two `quote`s
  };

  std::string trigger;  // plain text that free text never holds: what `open`, or else `header`, starts with
  Mark open;
  bool may_start_bare = false;  // calls with no text before them may leave `open` out
  Mark header;
  Mark footer;
  Mark separator;
  Mark close;
  bool parallel = true;  // a reply may hold several calls

  Arguments arguments = Arguments::kJson;
  Mark key;
  Mark json_key;  // for values other than strings; where there is none, the tool's schema tells them apart
  Mark value_end;
  std::string quote;

  std::vector<std::string> end_tokens;  // control tokens that end a turn of calls
};

struct ReplySyntax {
  std::string_view name;  // of the calls' syntax
  std::optional<ThoughtSyntax> thought;
  CallSyntax calls;
  bool knows_tools = false;  // the template describes tools, and in this syntax
  bool is_known = false;     // the syntax was found in the template
};

// From the template's source. One that shows no known syntax gets Hermes's calls.
ReplySyntax syntax_of(std::string_view chat_template);

// With the tokenizer's control tokens between `kControlLead` and `kControlEnd`, as replies have them.
// `forced_close` and `end_tokens` stay as they are.
ReplySyntax spell(ReplySyntax syntax, const Tokenizer& tokenizer);

}  // namespace turing
