#include "server/sampling_fields.hpp"

#include <charconv>
#include <limits>
#include <nlohmann/json.hpp>

#include "base/error.hpp"

namespace turing::server {
namespace {

// Each with the value that switches it off.
constexpr std::pair<const char*, const char*> kUnsupported[] = {
    {"allowed_token_ids", "null"}, {"bad_words", "[]"},
    {"dry_multiplier", "0"},       {"dynatemp_range", "0"},
    {"length_penalty", "1"},       {"mirostat", "0"},
    {"samplers", "null"},          {"tfs_z", "1"},
    {"top_n_sigma", "-1"},         {"typical_p", "1"},
    {"use_beam_search", "false"},  {"xtc_probability", "0"}};

void read_logit_bias(Fields& fields, Sampling& sampling) {
  const std::optional<Fields> biases = fields.object("logit_bias");
  if (!biases) return;
  for (const auto& [key, bias] : biases->json().items()) {
    int64_t token = 0;
    const auto [end, error] = std::from_chars(key.data(), key.data() + key.size(), token);
    if (error != std::errc() || end != key.data() + key.size()) biases->refuse(key, "is not a token id");
    sampling.logit_bias[token] = convert<float>(bias, biases->path_of(key));
  }
}

void read_seed(Fields& fields, Sampling& sampling) {
  const Json* seed = fields.find("seed");
  if (seed == nullptr) return;
  sampling.seed.reset();
  if (seed->is_number_unsigned()) {
    sampling.seed = seed->get<uint64_t>();
  } else if (const auto number = fields.require<int64_t>("seed");
             number != -1) {  // which asks for a random one
    sampling.seed = number;
  }
}

}  // namespace

void read_sampling(Fields& fields, Request& request) {
  Sampling& sampling = request.sampling;
  fields.read("temperature", sampling.temperature);
  fields.read("top_k", sampling.top_k);
  if (sampling.top_k == -1) sampling.top_k = 0;
  fields.read("top_p", sampling.top_p);
  fields.read("min_p", sampling.min_p);
  fields.read("presence_penalty", sampling.presence_penalty);
  fields.read("frequency_penalty", sampling.frequency_penalty);
  fields.read("repeat_penalty", sampling.repetition_penalty);
  fields.read("repetition_penalty", sampling.repetition_penalty);
  if (const auto window = fields.get<int>("repeat_last_n")) {
    sampling.repetition_window = *window == -1 ? std::nullopt : window;
  }
  read_logit_bias(fields, sampling);
  read_seed(fields, sampling);

  if (fields.find("stop") != nullptr) request.stop.clear();  // the model's own
  for (std::string& stop : fields.list<std::string>("stop")) {
    if (!stop.empty()) request.stop.push_back(std::move(stop));
  }
  if (fields.get<bool>("ignore_eos").value_or(false)) request.end_tokens.clear();
  for (const int token : fields.list<int>("stop_token_ids")) request.end_tokens.push_back(token);
  fields.read("min_tokens", request.min_tokens);
  fields.read("cache_prompt", request.use_cache);

  for (const auto& [name, neutral] : kUnsupported) fields.allow_only(name, neutral);
  fields.ignore({"dry_allowed_length", "dry_base", "dry_penalty_last_n", "dry_sequence_breakers",
                 "dynatemp_exponent", "mirostat_eta", "mirostat_tau", "xtc_threshold"});
}

}  // namespace turing::server
