#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "server/adapters.hpp"
#include "server/fields.hpp"
#include "server/http/exchange.hpp"
#include "server/metrics.hpp"
#include "server/model_pool.hpp"
#include "server/openai/response_store.hpp"
#include "server/problem.hpp"

namespace turing::server {

namespace cluster {
class EventPublisher;
struct Peers;
}  // namespace cluster

// What all requests share.
struct Services {
  explicit Services(PoolOptions options) : models(std::move(options)) {}

  Catalog catalog;
  std::shared_ptr<cluster::EventPublisher> events;  // or null; it outlives the models that it watches
  ModelPool models;
  std::shared_ptr<cluster::Peers> peers;  // null without a peer key
  Metrics metrics;
  openai::ResponseStore responses;
  AdapterOptions adapters;
  std::optional<ModelName> source;  // that the first model prefills with
  Seconds heartbeat{10};            // the longest that a stream stays silent
};

enum class Framing : uint8_t { kServerSentEvents, kJsonLines };

// One request to an API, as its handler sees it. A handler answers, or throws a `Problem` or any `Error`,
// which reaches the client in the API's own form, in the stream if that has begun.
class Call {
 public:
  Call(Exchange& exchange, Services& services);
  ~Call();

  Exchange& exchange() const { return exchange_; }
  Services& services() const { return services_; }
  // Random hexadecimal digits, for the ids of replies. The `X-Request-Id` header has them too.
  const std::string& id() const { return id_; }
  // Percent-decoded, without the query.
  const std::string& path() const { return path_; }
  // A parameter of the query, decoded; empty when absent.
  std::string query(std::string_view name) const;
  // The JSON object, whatever Content-Type says. The fields that every route takes count as read.
  Fields& body();

  // Waits for the model to load. With a `task`, a model that has another is refused.
  Lease lease(std::string_view name, std::optional<Task> task, std::optional<KeepAlive> keep_alive = {});
  // After `lease`: gives the effort that ended the model's name to a request that has none of its own.
  void add_named_effort(Thinking& thinking) const;
  // After `lease`: the model's listed name, and that effort.
  std::string model_name() const;

  // Answers with one JSON value.
  void reply(const Json& value, int status = 200);
  // Puts a field into the object that a successful `reply` will send, whatever the API.
  void add_to_reply(const std::string& name, Json value);

  // Declares the reply a stream. Its status goes out with the first `send`, or with the first heartbeat of a
  // long wait, so until then a refusal is still an HTTP error. The default heartbeat is a comment line.
  void stream(Framing framing, std::function<void()> heartbeat = {});
  void send(const Json& value, std::string_view event = "");
  // For data that is not JSON: "[DONE]".
  void send_data(std::string_view data, std::string_view event = "");
  bool is_streamed() const { return framing_.has_value(); }
  bool has_begun() const { return exchange_.status() != 0; }

  // As `Exchange::await`, but it keeps a stream alive, and may return early.
  void await(const Signal* signal, Clock::time_point deadline = Clock::time_point::max());
  // Amid long work: keeps a stream alive, and throws if the client has left.
  void heed_client() { await(nullptr, Clock::now()); }

  // Sets what the request's envelope decides: its adapter, its lane, its drafts, its prefill, and who shares
  // its cache.
  void label(Request& request);
  int tenant() const { return tenant_; }
  // The same in every process, however the keys are ordered.
  const std::string& tenant_name() const { return tenant_name_; }
  void set_tenant(int tenant, std::string name) {
    tenant_ = tenant;
    tenant_name_ = std::move(name);
  }

  // For a router that bears no key: `lease` then gives only the command line's models, and their adapters.
  void keep_to_preloaded() { keeps_to_preloaded_ = true; }

  // For the log, which holds none of a client's text.
  struct Summary {
    std::string model;
    Usage usage;
  };
  Summary summary;

 private:
  void write(std::string_view bytes);

  Exchange& exchange_;
  Services& services_;
  std::string id_;
  std::string path_;
  int tenant_ = 0;
  std::string tenant_name_;
  bool keeps_to_preloaded_ = false;
  std::unique_ptr<Json> added_;
  std::optional<Effort> named_effort_;
  std::shared_ptr<const Adapter> adapter_;  // that the model's name stood for
  std::unique_ptr<const Json> json_;
  std::optional<Fields> body_;
  std::optional<Framing> framing_;
  std::function<void()> heartbeat_;
  Clock::time_point last_write_ = Clock::now();
};

// How one API words a refusal.
struct Dialect {
  Json (*describe)(const Problem& problem, const Call& call);
  std::string_view error_event;  // its name in a stream of events; may be empty
};

// Who may use a route of a server that has keys.
enum class Entry : uint8_t { kKey, kKeyOrRouter, kOpen };

struct Route {
  std::string_view method;  // GET serves HEAD too
  std::string_view path;    // a final '*' matches anything
  void (*handle)(Call& call);
  const Dialect* dialect;
  std::string_view only_with_header;  // for a path that two APIs share
  Entry entry = Entry::kKey;
};

// `prefix` and 32 hexadecimal digits that nobody can guess.
std::string random_id(std::string_view prefix = "");

// Seconds since 1970.
int64_t unix_time(std::chrono::system_clock::time_point time = std::chrono::system_clock::now());

}  // namespace turing::server
