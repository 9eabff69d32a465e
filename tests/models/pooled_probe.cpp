// pooled_probe MODEL SEQUENCES [QUANT]: reads a JSON list of texts to embed, or of pairs to rank, from
// standard input, runs them through an engine, and prints each one's tokens and values.
#include <iostream>
#include <map>
#include <nlohmann/json.hpp>

#include "runtime/runtime.hpp"

namespace turing {
namespace {

Request request_for(const Prompter& prompter, const Json& input) {
  if (input.is_string()) return prompter.embed(input.get<std::string>(), true);
  return prompter.rank(input[0].get<std::string>(), input[1].get<std::string>(), true);
}

void probe(const std::vector<std::string>& args) {
  if (args.size() < 2) fail("usage: pooled_probe MODEL SEQUENCES [QUANT]");
  Runtime runtime(open_model(args[0], args.size() > 2 ? args[2] : ""), {.sequences = std::stoi(args[1])});
  Json report = {{"normalizes", runtime.info().normalizes}};
  std::map<RequestId, size_t> indices;
  for (const Json& input : Json::parse(std::cin)) {
    const Request request = request_for(runtime.prompter(), input);
    indices[runtime.engine().submit(request)] = report["tokens"].size();
    report["tokens"].push_back(request.prompt);
  }
  while (!runtime.engine().idle()) {
    for (const Event& event : runtime.engine().step()) {
      if (const auto* failed = event.as<Failed>()) throw Error(failed->message);
      if (const auto* pooled = event.as<Pooled>()) report["values"][indices[event.request]] = pooled->values;
    }
  }
  std::cout << report;
}

}  // namespace
}  // namespace turing

int main(int argc, char** argv) {
  try {
    turing::probe({argv + 1, argv + argc});
  } catch (const turing::Error& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}
