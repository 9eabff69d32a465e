// Parses one reply for each line of input, and answers with one line of JSON.
#include <iostream>
#include <nlohmann/json.hpp>

#include "base/json.hpp"
#include "reading.hpp"

namespace turing {
namespace {

Json answer(const Json& request) {
  const ControlTokens vocabulary(request["control_tokens"].get<std::vector<std::string>>());
  const ReplySyntax syntax = syntax_of(request["template"].get<std::string>());
  std::map<std::string, ArgumentTypes::Kind, std::less<>> kinds;
  for (const Json& key : request["json_keys"]) kinds[key] = ArgumentTypes::Kind::kJson;
  const ReplyForm form{.syntax = std::make_shared<ReplySyntax>(spell(syntax, vocabulary)),
                       .start = start_after(syntax, request["prompt"].get<std::string>()),
                       .tools = request["tools"],
                       .types = std::make_shared<TypesByName>(kinds)};
  const std::string reply = vocabulary.said(request["reply"]);
  const ReplyParts parts = read_split(form, reply, {}, false);
  Json calls = Json::array();
  for (const CallPiece& call : parts.calls)
    calls.push_back({{"name", call.name}, {"arguments", call.arguments}});
  return {{"syntax", syntax.name},
          {"thought", parts.thought},
          {"text", parts.text},
          {"calls", calls},
          {"splits_agree", splits_agree(form, reply, false)}};
}

}  // namespace
}  // namespace turing

int main() {
  for (std::string line; std::getline(std::cin, line);) {
    std::cout << turing::answer(turing::parse_json(line, "the request")) << '\n' << std::flush;
  }
}
