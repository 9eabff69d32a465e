#include <curl/curl.h>

#include <algorithm>
#include <charconv>
#include <nlohmann/json.hpp>

#include "base/text.hpp"
#include "server/anthropic/handlers.hpp"
#include "server/model_card.hpp"
#include "server/timestamp.hpp"
#include "text/reply/syntax.hpp"

namespace turing::server::anthropic {
namespace {

constexpr int kDefaultPage = 20;
constexpr int kLargestPage = 1000;
// What a listing may spend on models that it sees for the first time. Agents give up after three seconds.
constexpr std::chrono::seconds kReadingTime{1};

using Models = std::vector<ListedModel>;

Json support(bool is_supported) { return {{"supported", is_supported}}; }

// The SDKs demand every key.
Json capabilities_of(const ModelCard& card) {
  const bool chats = card.info.task == Task::kGenerate && !card.chat_template.empty();
  const bool thinks = chats && syntax_of(card.chat_template).thought.has_value();
  const Json no = support(false);
  Json capabilities{
      {"structured_outputs", support(chats)}, {"thinking", support(thinks)}, {"effort", support(thinks)}};
  capabilities["thinking"]["types"] = {{"adaptive", support(thinks)},
                                       {"enabled", support(thinks)},
                                       {"between_tools", support(true)},
                                       {"disabled", support(true)}};
  for (const char* level : {"low", "medium", "high", "xhigh", "max"})
    capabilities["effort"][level] = support(thinks);
  for (const char* name :
       {"async_tools", "batch", "citations", "code_execution", "context_management", "server_tools"})
    capabilities[name] = no;
  for (const char* name : {"image_input", "pdf_input"})
    capabilities[name] = support(card.info.vision.has_value());
  capabilities["server_tools"].update({{"code_execution", no}, {"web_search", no}});
  return capabilities;
}

// Capabilities are null for a model that is broken, or whose turn comes after `deadline`.
Json describe_listed(const ListedModel& model, Clock::time_point deadline = Clock::time_point::max()) {
  Json described{{"type", "model"},
                 {"id", model.name},
                 {"display_name", model.name},
                 {"created_at", timestamp(model.modified)},
                 {"lifecycle", "active"}};
  try {
    described["capabilities"] = Clock::now() < deadline ? capabilities_of(card_of(model)) : Json();
  } catch (const Error&) {
    described["capabilities"] = nullptr;
  }
  return described;
}

std::optional<std::string> query_value(const Call& call, std::string_view name) {
  const std::string_view target = call.exchange().target();
  const size_t field =
      std::min(target.find(fmt::format("?{}=", name)), target.find(fmt::format("&{}=", name)));
  if (field == std::string_view::npos) return std::nullopt;
  const size_t start = target.find('=', field) + 1;
  std::string value(target.substr(start, target.find('&', start) - start));
  std::ranges::replace(value, '+', ' ');
  const std::unique_ptr<char, decltype(&curl_free)> decoded(
      curl_easy_unescape(nullptr, value.c_str(), 0, nullptr), curl_free);
  return decoded.get();
}

int page_size(const Call& call) {
  const std::optional<std::string> text = query_value(call, "limit");
  if (!text) return kDefaultPage;
  int size = 0;
  const char* end = text->data() + text->size();
  if (std::from_chars(text->data(), end, size).ptr != end || size < 1 || size > kLargestPage) {
    throw Problem(400, fmt::format("limit must be from 1 to {}", kLargestPage));
  }
  return size;
}

std::optional<int64_t> cursor(const Call& call, std::string_view name, const Models& models) {
  const std::optional<std::string> id = query_value(call, name);
  if (!id) return std::nullopt;
  const auto found = std::ranges::find(models, *id, &ListedModel::name);
  if (found == models.end()) {
    throw Problem(400, fmt::format("{} is '{}', which is no model in the list", name, printable(*id)));
  }
  return found - models.begin();
}

}  // namespace

void list_models(Call& call) {
  const Models models = call.services().catalog.list();
  const int size = page_size(call);
  const std::optional<int64_t> before = cursor(call, "before_id", models);
  int64_t first = cursor(call, "after_id", models).value_or(-1) + 1;
  int64_t end = before.value_or(std::ssize(models));
  const bool has_more = end - first > size;
  if (has_more && before) first = end - size;
  if (has_more && !before) end = first + size;

  const auto deadline = Clock::now() + kReadingTime;
  Json page = Json::array();
  for (int64_t i = first; i < end; ++i) page.push_back(describe_listed(models[i], deadline));
  call.reply({{"data", page},
              {"has_more", has_more},
              {"first_id", page.empty() ? Json() : page.front()["id"]},
              {"last_id", page.empty() ? Json() : page.back()["id"]}});
}

void retrieve_model(Call& call) {
  const Catalog& catalog = call.services().catalog;
  const ModelName model = catalog.find(call.path().substr(std::string_view("/v1/models/").size()));
  const Models models = catalog.list();
  const auto listed = std::ranges::find(models, model.path, &ListedModel::path);
  call.reply(describe_listed(listed != models.end() ? ListedModel{model, listed->bytes, listed->modified}
                                                    : ListedModel{model}));
}

}  // namespace turing::server::anthropic
