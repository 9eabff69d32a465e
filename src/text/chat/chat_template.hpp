#pragma once

#include <map>
#include <memory>
#include <set>
#include <span>
#include <string>
#include <string_view>

#include "base/image_file.hpp"
#include "base/json.hpp"
#include "text/chat/replay.hpp"
#include "text/marked_text.hpp"
#include "text/reply/syntax.hpp"

namespace turing {

namespace jinja {
class Dict;
class Template;
}  // namespace jinja

// The arguments of transformers' `apply_chat_template`, borrowed.
struct Conversation {
  const Json& messages;
  const Json* tools = nullptr;
  const Json* variables = nullptr;  // an object: `enable_thinking` and the like
  bool add_generation_prompt = true;
  bool continue_final_message = false;  // the prompt ends with its text; overrules `add_generation_prompt`
  std::string_view instruction;         // ends the system message, or the template's default one
  // For `Prompter`. The part {"type": "image", "image": INDEX} shows one, in a message of any role.
  std::span<const ImageFile> images;

  bool opens_reply() const { return add_generation_prompt && !continue_final_message; }
};

// A model's own Jinja chat template. Immutable, so threads may share one.
class ChatTemplate {
 public:
  // `special_tokens` maps names such as "bos_token" to their spellings.
  ChatTemplate(std::string_view source, std::map<std::string, std::string> special_tokens);

  // As transformers renders it, except for what the template would refuse or drop: instructions are moved
  // (instructions.hpp), tools are described in the system message or simplified (loose_tools.hpp), earlier
  // calls and results are rewritten (replay.hpp), and strings become lists of parts.
  MarkedText render(const Conversation& conversation) const;

  // Not spelled.
  const ReplySyntax& syntax() const { return syntax_; }

 private:
  MarkedText render_as_given(const Json& messages, jinja::Dict& variables) const;
  // `tools` go to the template, and `instruction` may be null.
  MarkedText render_with(const Conversation& conversation, const Json* tools, Json instruction) const;

  std::shared_ptr<const jinja::Template> template_;
  std::map<std::string, std::string> special_tokens_;
  std::set<std::string, std::less<>> roles_in_parts_;
  ReplySyntax syntax_;
  Replay replay_;
};

}  // namespace turing
