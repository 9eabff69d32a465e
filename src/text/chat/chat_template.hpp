#pragma once

#include <map>
#include <memory>
#include <set>
#include <string>
#include <string_view>

#include "base/json.hpp"
#include "text/marked_text.hpp"

namespace turing {

namespace jinja {
class Template;
}

// The arguments of transformers' `apply_chat_template`, borrowed.
struct Conversation {
  const Json& messages;
  const Json* tools = nullptr;
  const Json* variables = nullptr;  // an object: `enable_thinking` and the like
  bool add_generation_prompt = true;
  bool continue_final_message = false;  // the prompt ends with its text; overrules `add_generation_prompt`

  bool opens_reply() const { return add_generation_prompt && !continue_final_message; }
};

// A model's own Jinja chat template. Immutable, so threads may share one.
class ChatTemplate {
 public:
  // `special_tokens` maps names such as "bos_token" to their spellings.
  ChatTemplate(std::string_view source, std::map<std::string, std::string> special_tokens);

  // As transformers renders it, except that system and developer messages which the template would
  // refuse or drop are moved to where it shows them (instructions.hpp), and that a template which knows
  // only lists of parts gets strings as such.
  MarkedText render(const Conversation& conversation) const;

 private:
  std::shared_ptr<const jinja::Template> template_;
  std::map<std::string, std::string> special_tokens_;
  std::set<std::string, std::less<>> roles_in_parts_;
};

}  // namespace turing
