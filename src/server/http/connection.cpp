// The only file that includes Beast, which is slow to compile.
#include "server/http/connection.hpp"

#include <sys/socket.h>

#include <boost/beast/core/flat_buffer.hpp>
#include <boost/beast/http/parser.hpp>
#include <boost/beast/http/status.hpp>
#include <boost/beast/http/string_body.hpp>
#include <map>

#include "server/problem.hpp"

namespace turing::server {
namespace {

namespace http = boost::beast::http;
using namespace std::chrono_literals;

constexpr size_t kMaxHeaderBytes = 32 << 10;
constexpr size_t kReadBytes = 16 << 10;
// A body earns a second for each of these, beyond the time that a client may stall.
constexpr size_t kLeastBytesPerSecond = 16 << 10;
// Bodies of the largest size that may be in memory at once. Small ones are never turned away for them.
constexpr int kLargestBodies = 4;
constexpr int64_t kSmallBodyBytes = 256 << 10;
constexpr auto kLinger = 2s;

std::string_view view(boost::beast::string_view text) { return {text.data(), text.size()}; }

std::string status_line(int status) {
  return fmt::format("HTTP/1.1 {} {}\r\n", status, view(http::obsolete_reason(http::int_to_status(status))));
}

// For what goes wrong before the API is known. No message needs escaping.
std::string last_response(int status, std::string_view message) {
  const std::string body = fmt::format(R"({{"error":{{"message":"{}"}}}})", message);
  return fmt::format(
      "{}Content-Type: application/json\r\nContent-Length: {}\r\nConnection: close\r\n{}\r\n{}",
      status_line(status), body.size(), status == 503 ? "Retry-After: 1\r\n" : "", body);
}

class HttpExchange final : public Exchange {
 public:
  // `input` holds bytes that were read and not yet parsed, and outlives the exchange.
  HttpExchange(const ClientSocket& socket, boost::beast::flat_buffer& input, HttpContext& context)
      : socket_(socket), input_(input), context_(context) {
    parser_.header_limit(kMaxHeaderBytes);
    parser_.body_limit(UINT64_MAX);  // `read_body` refuses, when the API and its form of errors are known
  }
  ~HttpExchange() override { context_.held_body_bytes -= held_bytes_; }

  // Returns whether the connection can take another request.
  bool run() {
    try {
      const auto deadline = after(context_.limits.patience);
      while (!parser_.is_header_done()) parse_some(deadline);
    } catch (const Problem& problem) {
      write(last_response(problem.status, problem.what()));
      return false;
    }
    context_.handle(*this);
    if (chunked_) write("0\r\n\r\n");
    return stays_open_;
  }

  std::string_view method() const override { return view(parser_.get().method_string()); }
  std::string_view target() const override { return view(parser_.get().target()); }
  std::string_view header(std::string_view name) const override {
    return view(parser_.get()[{name.data(), name.size()}]);
  }

  std::string read_body() override {
    check_size(parser_.content_length().value_or(0));
    if (boost::beast::iequals(parser_.get()["Expect"], "100-continue")) write(status_line(100) + "\r\n");
    const auto start = Clock::now();
    std::string& body = parser_.get().body();
    while (!parser_.is_done()) {
      const auto earned = start + std::chrono::seconds(body.size() / kLeastBytesPerSecond);
      parse_some(after(context_.limits.patience, std::min(earned, Clock::now())));
      check_size(body.size());
      hold(std::ssize(body));
    }
    return std::move(body);
  }

  void set_header(std::string_view name, std::string_view value) override {
    invariant(value.find_first_of("\r\n") == std::string_view::npos, "a header's value is one line");
    headers_[std::string(name)] = value;
  }

  void respond(int status, std::string_view content_type, std::string_view body) override {
    if (status != 204) set_header("Content-Length", std::to_string(body.size()));
    write(head(status, content_type, true).append(method() == "HEAD" ? "" : body));
  }

  void stream(std::string_view content_type, std::string_view piece) override {
    std::string bytes;
    if (status_ == 0) {
      chunked_ = parser_.get().version() >= 11;  // HTTP/1.0, which nginx speaks by default, ends by closing
      if (chunked_) set_header("Transfer-Encoding", "chunked");
      set_header("Cache-Control", "no-cache");
      set_header("X-Accel-Buffering", "no");
      bytes = head(200, content_type, chunked_);
    }
    if (!piece.empty())
      bytes += chunked_ ? fmt::format("{:x}\r\n{}\r\n", piece.size(), piece) : std::string(piece);
    write(bytes);
  }

  int status() const override { return status_; }

  void await(const Signal* signal, Clock::time_point deadline) override { socket_.await(signal, deadline); }

 private:
  void parse_some(Clock::time_point deadline) {
    boost::beast::error_code error = http::error::need_more;
    if (input_.size() > 0) {
      error.clear();
      input_.consume(parser_.put(input_.data(), error));
    }
    if (error == http::error::need_more && input_.size() <= kMaxHeaderBytes) {
      const auto room = input_.prepare(kReadBytes);
      input_.commit(socket_.read({static_cast<char*>(room.data()), room.size()}, deadline));
    } else if (error == http::error::need_more || error == http::error::header_limit) {
      throw Problem(431, fmt::format("the headers are over the limit of {} bytes", kMaxHeaderBytes));
    } else if (error) {
      throw Problem(400, fmt::format("the request is not valid HTTP: {}", error.message()));
    }
  }

  void check_size(uint64_t bytes) const {
    if (std::cmp_greater(bytes, context_.limits.body_bytes)) {
      throw Problem(413,
                    fmt::format("the body is over the limit of {} bytes, which the server's --max-body sets",
                                context_.limits.body_bytes));
    }
  }

  void hold(int64_t bytes) {
    if (bytes <= kSmallBodyBytes) return;
    const int64_t all = context_.held_body_bytes += bytes - std::exchange(held_bytes_, bytes);
    if (all > kLargestBodies * context_.limits.body_bytes) {
      throw try_later(429, "too many large requests are under way");
    }
  }

  std::string head(int status, std::string_view content_type, bool has_known_end) {
    invariant(std::exchange(status_, status) == 0, "a request gets one response");
    stays_open_ = has_known_end && parser_.is_done() && parser_.get().keep_alive() &&
                  !context_.shutdown.draining.is_raised();
    set_header("Connection", stays_open_ ? "keep-alive" : "close");
    if (!content_type.empty()) set_header("Content-Type", content_type);
    std::string text = status_line(status);
    for (const auto& [name, value] : headers_) text += fmt::format("{}: {}\r\n", name, value);
    return text + "\r\n";
  }

  void write(std::string_view bytes) const {
    while (!bytes.empty()) bytes.remove_prefix(socket_.write(bytes, after(context_.limits.patience)));
  }

  const ClientSocket& socket_;
  boost::beast::flat_buffer& input_;
  HttpContext& context_;
  http::request_parser<http::string_body> parser_;
  std::map<std::string, std::string> headers_;
  int64_t held_bytes_ = 0;
  int status_ = 0;
  bool chunked_ = false;
  bool stays_open_ = false;
};

}  // namespace

void serve_connection(Descriptor socket, HttpContext& context) {
  const ClientSocket client(std::move(socket), context.shutdown);
  boost::beast::flat_buffer input;
  try {
    while (input.size() > 0 || client.await_request(after(context.limits.patience))) {
      if (!HttpExchange(client, input, context).run()) return client.discard_input(Clock::now() + kLinger);
    }
  } catch (const ClientGone&) {
    // Unwinding has cancelled its work.
  }
}

void refuse_connection(const Descriptor& socket, int limit) {
  const std::string response =
      last_response(503, fmt::format("the server has its limit of {} connections", limit));
  send(socket.number(), response.data(), response.size(), MSG_DONTWAIT | MSG_NOSIGNAL);
  shutdown(socket.number(), SHUT_WR);
}

}  // namespace turing::server
