#include "server/routes.hpp"

#include <nlohmann/json.hpp>

#include "server/anthropic/handlers.hpp"

namespace turing::server::anthropic {
namespace {

const char* type_of(int status) {
  switch (status) {
    case 401: return "authentication_error";
    case 403: return "permission_error";
    case 404: return "not_found_error";
    case 408: return "timeout_error";
    case 413: return "request_too_large";
    case 429: return "rate_limit_error";
    case 503: return "overloaded_error";
    default: return status >= 500 ? "api_error" : "invalid_request_error";
  }
}

Json describe_problem(const Problem& problem, const Call& call) {
  // Agents compact their history when they see these words.
  const std::string message = problem.tokens > 0 ? fmt::format("prompt is too long: {} tokens > {} maximum",
                                                               problem.tokens, problem.token_limit)
                                                 : problem.what();
  Json error{{"type", type_of(problem.status)}, {"message", message}};
  // The SDK's tool runner asks for a thread first. On this code it sends whole conversations instead.
  if (problem.field == "thread") error["details"]["error_code"] = "thread_unsupported_request";
  return {{"type", "error"}, {"error", std::move(error)}, {"request_id", call.id()}};
}

// Under the name that the SDKs read.
template <void (*kHandle)(Call&)>
void with_request_id(Call& call) {
  call.exchange().set_header("Request-Id", call.id());
  kHandle(call);
}

const Dialect kDialect{describe_problem, "error"};

const Route kRoutes[] = {
    {"POST", "/v1/messages", with_request_id<create_message>, &kDialect},
    {"POST", "/v1/messages/render", with_request_id<render_message>, &kDialect, "", Entry::kKeyOrRouter},
    {"POST", "/v1/messages/count_tokens", with_request_id<count_tokens>, &kDialect},
    {"GET", "/v1/models", with_request_id<list_models>, &kDialect, "Anthropic-Version"},
    {"GET", "/v1/models/*", with_request_id<retrieve_model>, &kDialect, "Anthropic-Version"}};

}  // namespace

std::span<const Route> routes() { return kRoutes; }

}  // namespace turing::server::anthropic
