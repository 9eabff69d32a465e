// Loads a model with the speculation options in its second argument, a JSON object. Each line of its input is
// then a JSON array of requests, which run together. It answers with their tokens, counts and decoding time.
#include <iostream>
#include <nlohmann/json.hpp>

#include "runtime/runtime.hpp"

namespace {

using namespace turing;

RuntimeOptions options_of(const Json& given) {
  RuntimeOptions options{.device = given.value("device", "cpu") == "cuda" ? Device::kCuda : Device::kCpu,
                         .threads = given.value("threads", 1),
                         .context = given.value("context", 0),
                         .sequences = given.value("sequences", 3),
                         .deterministic = true,
                         .draft = given.value("draft", "")};
  SpeculationOptions& speculation = options.speculation;
  const auto read = [&](const char* name, auto& value) { value = given.value(name, value); };
  read("is_on", speculation.is_on);
  read("looks_up", speculation.looks_up);
  read("follows_grammar", speculation.follows_grammar);
  read("most_children", speculation.most_children);
  read("gates_by_entropy", speculation.gates_by_entropy);
  read("head_width", speculation.head_width);
  read("off_streams", speculation.off_streams);
  if (given.contains("row_cost")) speculation.row_cost = given["row_cost"].get<float>();
  return options;
}

Request request_of(const Prompter& prompter, const Json& given) {
  Format format;
  if (given.contains("schema")) format = {.kind = Format::Kind::kJsonSchema, .schema = &given["schema"]};
  Request request = prompter.defaults();
  if (given.contains("messages")) {
    request = prompter.chat({given["messages"]}, {format});
  } else {
    given["prompt"].get_to(request.prompt);
    if (format.schema != nullptr) prompter.bind(request, format);
  }
  Sampling& sampling = request.sampling;
  sampling.temperature = given.value("temperature", 0.0F);
  sampling.frequency_penalty = given.value("frequency_penalty", 0.0F);
  sampling.seed = given.value("seed", 0);
  for (const Token token : given.value("favoured", std::vector<Token>())) sampling.logit_bias[token] = 100;
  request.max_tokens = given["max_tokens"].get<int>();
  request.draft_tokens = given.value("draft_tokens", request.draft_tokens);
  if (given.value("logprobs", false)) request.logprobs = 0;
  return request;
}

// Time runs from the step after the first token of the last request to start, so it leaves prompts out.
Json serve(Runtime& runtime, const Json& requests) {
  Engine& engine = runtime.engine();
  std::map<RequestId, Json> replies;
  for (const Json& given : requests)
    replies[engine.submit(request_of(runtime.prompter(), given))] = {{"tokens", Json::array()}};
  double start = 0;
  int timed_tokens = 0, timed_steps = 0;
  while (!engine.idle()) {
    bool has_first = false;
    ++timed_steps;
    for (const Event& event : engine.step()) {
      Json& reply = replies[event.request];
      if (const auto* sampled = event.as<Sampled>()) {
        has_first |= reply["tokens"].empty();
        reply["tokens"].push_back(sampled->token);
        if (sampled->score) reply["logprobs"].push_back(sampled->score->logprob);
        ++timed_tokens;
      } else if (const auto* finished = event.as<Finished>()) {
        reply["drafted"] = finished->usage.drafted_tokens;
        reply["accepted"] = finished->usage.accepted_tokens;
      } else if (const auto* failed = event.as<Failed>()) {
        fail("{}", failed->message);
      }
    }
    if (has_first) start = steady_seconds(), timed_tokens = timed_steps = 0;
  }
  Json answer{{"seconds", steady_seconds() - start}, {"tokens", timed_tokens}, {"steps", timed_steps}};
  for (const auto& [id, reply] : replies) answer["replies"].push_back(reply);
  for (size_t kind = 0; kind < kDrafterNames.size(); ++kind)
    answer["accepted_so_far"][kDrafterNames[kind]] = engine.load().speculation.accepted[kind];
  return answer;
}

}  // namespace

int main(int /*count*/, char** arguments) try {
  const Json given = Json::parse(arguments[2]);
  Runtime runtime(open_model(arguments[1], given.value("quant", "")), options_of(given));
  for (std::string line; std::getline(std::cin, line);)
    std::cout << serve(runtime, Json::parse(line)) << '\n' << std::flush;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
