#pragma once

#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "server/call.hpp"

// What several routes read alike.
namespace turing::server::openai {

// The model that the body names.
Lease lease_model(Call& call, std::optional<Task> task);

std::optional<int> read_within(Fields& fields, std::string_view name, int least, int most);
// How many of the likeliest tokens to show beside each that is scored.
std::optional<int> read_alternatives(Fields& body, std::string_view name);
// Leaves the request's as it is when the field is absent.
void read_max_tokens(Fields& body, std::string_view name, Request& request);
// vLLM's `truncate_prompt_tokens`, for a model that embeds or ranks.
bool read_truncation(Fields& body, const ServedModel& model);

// Sampling, and all else that does not depend on the form of the prompt.
void read_generation_settings(Fields& body, Request& request);
// Passes over what only labels a request or hints at how to serve it.
void ignore_labels(Fields& body);

// Refuses a list of texts that is empty, or that one submission cannot hold `copies` of.
void check_count(const Fields& body, std::string_view name, size_t count, int copies = 1);

using TextOrTokens = std::variant<std::string, std::vector<Token>>;
// A text, a list of token ids, or a list of either.
std::vector<TextOrTokens> read_prompts(Fields& body, std::string_view name, int vocabulary, int copies = 1);
std::vector<Token> to_tokens(const Json& ids, const std::string& path, int vocabulary);

}  // namespace turing::server::openai
