#include "server/call.hpp"

#include <curl/curl.h>

#include <algorithm>
#include <charconv>
#include <nlohmann/json.hpp>
#include <random>

#include "base/text.hpp"
#include "server/disclosure.hpp"
#include "server/effort.hpp"
#include "server/model_card.hpp"

namespace turing::server {
namespace {

constexpr size_t kMaxSaltBytes = 1024;

std::string percent_decode(const std::string& text) {
  int length = 0;
  const std::unique_ptr<char, decltype(&curl_free)> decoded(
      curl_easy_unescape(nullptr, text.c_str(), 0, &length), curl_free);
  return {decoded.get(), static_cast<size_t>(length)};
}

std::string decode_path(std::string_view target) {
  return percent_decode(std::string(target.substr(0, target.find('?'))));
}

std::string to_text(const Json& value) { return value.dump(-1, ' ', false, Json::error_handler_t::replace); }

const char* purpose_of(Task task) {
  switch (task) {
    case Task::kEmbed: return "embeddings";
    case Task::kRank: return "reranking";
    default: return "generating text";
  }
}

// Without loading it, so that a mistaken request makes no other model unload. Absent if its files are
// unreadable: a load will say why.
std::optional<Task> task_of(const ModelName& model, const ModelPool& pool) {
  if (const std::optional<Task> task = pool.task_of(model)) return task;
  const ModelInfo info = header_of(with_size_and_date(model)).info;
  return info.family.empty() ? std::nullopt : std::optional(info.task);
}

int draft_tokens_of(const Exchange& exchange) {
  constexpr std::string_view kHeader = "X-Turing-Draft-Tokens";
  const std::string_view text = exchange.header(kHeader);
  if (text.empty()) return kMostDraftTokens;
  int tokens = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), tokens);
  if (error != std::errc() || end != text.end() || tokens < 0 || tokens > kMostDraftTokens) {
    fail("the header {} is '{}', but must be a whole number from 0 to {}", kHeader, printable(text),
         kMostDraftTokens);
  }
  return tokens;
}

}  // namespace

Call::Call(Exchange& exchange, Services& services)
    : exchange_(exchange), services_(services), id_(random_id()), path_(decode_path(exchange.target())) {
  exchange.set_header("X-Request-Id", id_);
}

Call::~Call() = default;

std::string Call::query(std::string_view name) const {
  const std::string_view target = exchange_.target();
  const std::string start = fmt::format("{}=", name);
  for (size_t mark = target.find('?'); mark != std::string_view::npos; mark = target.find('&', mark + 1)) {
    const std::string_view rest = target.substr(mark + 1), pair = rest.substr(0, rest.find('&'));
    if (!pair.starts_with(start)) continue;
    std::string value(pair.substr(start.size()));
    std::ranges::replace(value, '+', ' ');
    return percent_decode(value);
  }
  return "";
}

Fields& Call::body() {
  if (!body_) {
    if (const std::string_view encoding = exchange_.header("Content-Encoding");
        !encoding.empty() && encoding != "identity") {
      throw Problem(415, fmt::format("the Content-Encoding '{}' is not supported", printable(encoding)));
    }
    const std::string text = exchange_.read_body();
    if (text.substr(0, 4).find('\0') != std::string::npos)
      fail("the body is UTF-16 or UTF-32, but must be UTF-8");
    json_ = std::make_unique<const Json>(parse_json(text, "the body"));
    body_.emplace(*json_).ignore({"lane", "prefill", "cache_salt", "kv_transfer_params"});
  }
  return *body_;
}

Lease Call::lease(std::string_view name, std::optional<Task> task, std::optional<KeepAlive> keep_alive) {
  const auto own_task = [&](const ModelName& model) {
    return task_of(model, services_.models).value_or(*task);
  };
  const std::vector<ModelName>& added = services_.catalog.added();
  if (keeps_to_preloaded_ && !name.empty()) {
    const std::optional<ModelName> named = services_.catalog.find_exactly(name);
    if (!named || std::ranges::count(added, named->path, &ModelName::path) == 0)
      throw Problem(401, "that name needs an API key", "invalid_api_key");
  }
  const auto suited = name.empty() && task ? std::ranges::find(added, *task, own_task) : added.end();
  const AskedModel found = suited != added.end() ? AskedModel{*suited} : services_.catalog.find(name);
  summary.model = found.name;
  named_effort_ = found.effort;

  const auto require = [&](Task own) {
    if (own == task) return;
    throw Problem(
        400, fmt::format("{} is a model for {}, not for {}", found.name, purpose_of(own), purpose_of(*task)),
        "", "model");
  };
  if (task) require(own_task(found));
  Lease model = services_.models.lease(found, keep_alive, [&] { heed_client(); });
  if (task) require(model->info().task);  // its files may have changed while it waited to load
  adapter_ = found.adapter != nullptr ? found.adapter : model->prompter().defaults().adapter;
  try {
    if (found.adapter != nullptr) model->check(found.adapter);
  } catch (const Error& error) {
    throw Problem(400, without_folders(error.what()), "model_not_loaded", "model");
  }
  return model;
}

void Call::add_named_effort(Thinking& thinking) const {
  if (thinking.enabled != false && !thinking.effort && !thinking.budget) thinking.effort = named_effort_;
}

std::string Call::model_name() const {
  return named_effort_ ? fmt::format("{}/{}", summary.model, word_of(*named_effort_)) : summary.model;
}

void Call::reply(const Json& value, int status) {
  if (status != 200 || added_ == nullptr)
    return exchange_.respond(status, "application/json", to_text(value));
  Json whole = value;
  whole.update(*added_);
  exchange_.respond(status, "application/json", to_text(whole));
}

void Call::add_to_reply(const std::string& name, Json value) {
  if (added_ == nullptr) added_ = std::make_unique<Json>();
  (*added_)[name] = std::move(value);
}

void Call::stream(Framing framing, std::function<void()> heartbeat) {
  invariant(heartbeat || framing == Framing::kServerSentEvents, "JSON lines have no comments");
  framing_ = framing;
  heartbeat_ = heartbeat ? std::move(heartbeat) : [this] { write(": waiting\n\n"); };
}

void Call::send(const Json& value, std::string_view event) { send_data(to_text(value), event); }

void Call::send_data(std::string_view data, std::string_view event) {
  invariant(is_streamed(), "a stream is declared before it is sent to");
  if (framing_ == Framing::kJsonLines) return write(fmt::format("{}\n", data));
  write(event.empty() ? fmt::format("data: {}\n\n", data)
                      : fmt::format("event: {}\ndata: {}\n\n", event, data));
}

void Call::write(std::string_view bytes) {
  exchange_.stream(
      framing_ == Framing::kJsonLines ? "application/x-ndjson" : "text/event-stream; charset=utf-8", bytes);
  last_write_ = Clock::now();
}

void Call::await(const Signal* signal, Clock::time_point deadline) {
  const auto beat = after(services_.heartbeat, last_write_);
  exchange_.await(signal, is_streamed() ? std::min(deadline, beat) : deadline);
  if (is_streamed() && Clock::now() >= beat) heartbeat_();
}

void Call::label(Request& request) {
  request.adapter = adapter_;
  // A gateway sets the header, so it wins over what its client wrote in the body.
  const auto choose = [&](const char* field, std::string_view header_name, const auto& names) {
    const std::string_view header = exchange_.header(header_name);
    const std::string word =
        !header.empty() ? std::string(header) : body().get<std::string>(field).value_or(names[0]);
    const auto known = std::ranges::find(names, lower(word));
    if (known == names.end())
      body().refuse(field, fmt::format("is '{}', but must be {}, {} or {}", printable(word), names[0],
                                       names[1], names[2]));
    return known - names.begin();
  };
  request.lane = static_cast<Lane>(choose("lane", "X-Turing-Lane", kLaneNames));
  request.prefill = static_cast<Prefill>(choose("prefill", "X-Turing-Prefill", kPrefillNames));
  request.draft_tokens = draft_tokens_of(exchange_);

  const std::string salt = body().get<std::string>("cache_salt").value_or("");
  if (salt.size() > kMaxSaltBytes)
    body().refuse("cache_salt", fmt::format("is over the limit of {} bytes", kMaxSaltBytes));
  request.cache_scope = fmt::format("{}:{}", tenant_name_, salt);
}

std::string random_id(std::string_view prefix) {
  std::random_device random;
  return fmt::format("{}{:08x}{:08x}{:08x}{:08x}", prefix, random(), random(), random(), random());
}

int64_t unix_time(std::chrono::system_clock::time_point time) {
  return std::chrono::system_clock::to_time_t(time);
}

}  // namespace turing::server
