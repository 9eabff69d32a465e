#pragma once

#include <memory>

#include "server/call.hpp"

// From the items of the Responses API to the messages that chat templates expect.
namespace turing::server::openai {

inline constexpr std::string_view kResponsePrefix = "resp_";

// Throws a 404 that names `field`.
std::shared_ptr<const StoredResponse> find_response(Call& call, std::string_view id,
                                                    const std::string& field);

// The messages of `previous_response_id`, and then those of `input`.
Json read_history(Call& call, const Prompter& prompter);

void add_item(Json& messages, Fields& item, const Prompter& prompter);

}  // namespace turing::server::openai
