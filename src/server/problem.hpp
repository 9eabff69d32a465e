#pragma once

#include <string>
#include <utility>

#include "base/error.hpp"

namespace turing::server {

// Why a request gets no answer, in terms that each API spells its own way. The message goes to the client and
// never to the log, so it may quote the request.
class Problem : public Error {
 public:
  Problem(int status, const std::string& message, std::string code = "", std::string field = "")
      : Error(message), status(status), code(std::move(code)), field(std::move(field)) {}

  int status;
  std::string code;   // OpenAI's, such as "model_not_found"; may be empty
  std::string field;  // the parameter at fault, such as "messages[2].content"; may be empty
  int retry_after_seconds = 0;
  // With the code "context_length_exceeded".
  int64_t tokens = 0;
  int token_limit = 0;
};

// 429 or 503: the same request may succeed later.
inline Problem try_later(int status, const std::string& message, int seconds = 1) {
  Problem problem(status, message, "overloaded");
  problem.retry_after_seconds = seconds;
  return problem;
}

// Nobody is left to answer. It is no `Error`, so that no handler mistakes it for one.
struct ClientGone {};

}  // namespace turing::server
