#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

#include "base/error.hpp"
#include "hub/settings.hpp"

namespace turing::hub {

// The hub cannot be reached, or will not serve what was asked for.
class NoAccess : public Error {
 public:
  template <class... Args>
  explicit NoAccess(fmt::format_string<Args...> format, Args&&... args)
      : Error(fmt::format(format, std::forward<Args>(args)...)) {}
};

// Takes an answer's body, piece by piece. It may throw.
class Receiver {
 public:
  virtual ~Receiver() = default;

  // The bytes held so far: a request asks only for the rest.
  virtual uint64_t size() const = 0;
  // Where the part that it wants ends; 0 at the file's end. A server may send more.
  virtual uint64_t end() const { return 0; }
  // The body is about to come from its start.
  virtual void clear() = 0;
  virtual void append(std::string_view bytes) = 0;
  // Called about once a second while nothing comes.
  virtual void wait() {}
};

struct Answer {
  long status = 0;
  std::string error_code;  // the hub's X-Error-Code
  std::string link;        // the Link header
  bool is_ok() const { return status == 200 || status == 206; }
};

// GET requests to the hub, over connections that are kept open. Every request starts at the endpoint, and
// libcurl drops the token when a redirect changes the host, port or scheme.
class HttpClient {
 public:
  explicit HttpClient(Connection connection);

  const Connection& connection() const { return connection_; }

  enum class Resume { kNo, kYes };

  // Tries again after a failure that may pass. Only a successful answer's body reaches `receiver`.
  Answer get(const std::string& path, Receiver& receiver, Resume resume);

 private:
  Connection connection_;
  std::unique_ptr<void, void (*)(void*)> curl_;
};

// Percent-encodes all but letters, digits, "-._~" and `kept`.
std::string url_encode(std::string_view text, std::string_view kept = "");

}  // namespace turing::hub
