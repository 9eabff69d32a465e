#include <nlohmann/json.hpp>

#include "server/routes.hpp"

namespace turing::server::openai {
namespace {

const char* type_of(int status) {
  if (status == 429) return "rate_limit_error";
  return status >= 500 ? "server_error" : "invalid_request_error";
}

Json describe_problem(const Problem& problem, const Call& /*call*/) {
  const auto or_null = [](const std::string& text) { return text.empty() ? Json() : Json(text); };
  // Clients recognise an overflow by these words.
  const std::string message = problem.tokens > 0
                                  ? fmt::format("This model's maximum context length is {} tokens: {}",
                                                problem.token_limit, problem.what())
                                  : problem.what();
  return {{"error",
           {{"message", message},
            {"type", type_of(problem.status)},
            {"param", or_null(problem.field)},
            {"code", or_null(problem.code)}}}};
}

}  // namespace

const Dialect kDialect{describe_problem};

}  // namespace turing::server::openai
