// Renders one request for each line of input, and answers with one line of JSON.
#include <iostream>
#include <nlohmann/json.hpp>

#include "base/error.hpp"
#include "text/chat/chat_template.hpp"

namespace turing {
namespace {

// Many requests share a template, which learns its ways when it is made.
const ChatTemplate& template_of(const Json& request) {
  static std::map<std::string, ChatTemplate> known;
  const std::string source = request["template"];
  return known.try_emplace(source, source, request["special_tokens"]).first->second;
}

Json answer(const Json& request) {
  try {
    const std::string instruction = request.value("instruction", "");
    const MarkedText prompt = template_of(request).render(
        {request["messages"], &request["tools"], &request["variables"], request["add_generation_prompt"],
         request["variables"].value("continue_final_message", false), instruction});
    Json quoted = Json::array();
    for (const MarkedText::Range range : prompt.quoted) quoted.push_back({range.begin, range.end});
    return {{"text", prompt.text}, {"quoted", quoted}};
  } catch (const Error& error) {
    return {{"error", error.what()}};
  }
}

}  // namespace
}  // namespace turing

int main() {
  std::ios::sync_with_stdio(false);
  for (std::string line; std::getline(std::cin, line);) {
    std::cout << turing::answer(turing::parse_json(line, "the request")) << '\n' << std::flush;
  }
}
