// Reads {logits, prompt, draws, vary, and sampling settings} as JSON. Prints the tokens drawn, one for each
// seed or each position as `vary` says, and the first one's score.
#include <iostream>
#include <nlohmann/json.hpp>

#include "engine/sampler.hpp"

int main() {
  using namespace turing;
  const auto input = nlohmann::json::parse(std::cin);
  const std::vector<float> row = input["logits"];
  const std::vector<Token> prompt = input["prompt"];
  Sampling options{.logit_bias = input.value("logit_bias", std::map<int64_t, float>()),
                   .repetition_penalty = input.value("repetition_penalty", 1.0F),
                   .temperature = input.value("temperature", 1.0F),
                   .top_k = input.value("top_k", 0),
                   .top_p = input.value("top_p", 1.0F),
                   .min_p = input.value("min_p", 0.0F)};
  const bool vary_seed = input["vary"] == "seed";

  Logits logits;
  logits.assign(row);
  const Scorer scorer(row, logits, 5);
  std::vector<Token> tokens(input["draws"].get<size_t>());
  for (int draw = 0; draw < std::ssize(tokens); ++draw) {
    options.seed = vary_seed ? draw : 0;
    logits.assign(row);
    tokens[draw] = choose(logits, Sampler(options, prompt).draw_at(vary_seed ? 0 : draw));
  }

  const TokenScore score = scorer.score(tokens[0]);
  nlohmann::json output{{"tokens", tokens}, {"logprob", score.logprob}};
  for (const auto& [token, logprob] : score.likeliest) output["likeliest"].push_back({token, logprob});
  std::cout << output;
}
