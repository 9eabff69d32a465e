#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "text/reply/syntax.hpp"

namespace turing {

// What tools' schemas say of the arguments that a tagged syntax writes without their types.
class ArgumentTypes {
 public:
  enum class Kind : uint8_t { kString, kJson, kEither };

  virtual ~ArgumentTypes() = default;

  // `tool` is an index into `ReplyForm::tools`.
  virtual Kind kind(int tool, std::string_view key) const = 0;
  // For `kEither`: whether `text` is the JSON of a value, other than a string, that the schema allows.
  virtual bool is_json(int tool, std::string_view key, std::string_view text) const = 0;
};

// What one reply may hold. By default it is plain text.
struct ReplyForm {
  enum class Start : uint8_t {
    kInAnswer,      // the prompt has begun the answer, or is no chat
    kBeforeAnswer,  // the prompt has closed a thought, or the model has none
    kBeforeThought,
    kInThought,
  };
  enum class Answer : uint8_t {
    kFree,   // calls may follow it
    kBound,  // by a grammar: all of it is text, and calls come only in its place
    kJson,   // the same, and it is closed if cut short
  };

  std::shared_ptr<const ReplySyntax> syntax;  // spelled; may be null at `kInAnswer` without tools
  Start start = Start::kInAnswer;
  Answer answer = Answer::kFree;
  std::string empty_answer;        // for `kJson`: what stands for one that was cut before it began
  std::vector<std::string> tools;  // the names that may be called
  bool must_call = false;
  std::shared_ptr<const ArgumentTypes> types;  // for `Arguments::kTagged`
};

}  // namespace turing
