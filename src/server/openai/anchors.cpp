#include <nlohmann/json.hpp>

#include "base/text.hpp"
#include "server/anchoring.hpp"
#include "server/openai/handlers.hpp"
#include "server/openai/opening.hpp"
#include "server/openai/parameters.hpp"

namespace turing::server::openai {
namespace {

constexpr std::string_view kOneAnchor = "/v1/anchors/";

// What another client needs to write the same prompt.
std::string source_of(const Json& body) {
  Json source = body;
  for (const char* label : {"model", "name", "compress", "cache_salt", "lane", "history_token_ids"})
    source.erase(label);
  return source.dump();
}

Json describe_anchor(const Anchor& anchor, const AnchorBook& book) {
  return {{"object", "anchor"},
          {"name", anchor.key.name},
          {"model", anchor.key.model},
          {"tokens", anchor.tokens.size()},
          {"follows", anchor.follows},
          {"compressed", anchor.is_compressed},
          {"on_disk", book.is_on_disk(anchor)},
          {"bytes", anchor.bytes},
          {"updated", anchor.updated}};
}

// The tenant's, of the salt and any model that the query names. No model is loaded for it.
std::vector<AnchorBook::Shared> anchors_asked_for(Call& call) {
  Services& services = call.services();
  std::vector<AnchorBook::Shared> anchors =
      services.models.anchors().list(call.tenant_name(), call.query("cache_salt"));
  if (const std::string model = call.query("model"); !model.empty()) {
    const std::optional<ModelName> listed = services.catalog.find_exactly(model);
    std::erase_if(anchors, [&](const auto& anchor) {
      return anchor->key.model != model && !(listed && anchor->key.model == listed->name);
    });
  }
  return anchors;
}

[[noreturn]] void refuse_unknown(std::string_view name) {
  throw Problem(404, fmt::format("there is no anchor called '{}'", printable(name)), "anchor_not_found");
}

AnchorBook::Shared anchor_asked_for(Call& call) {
  const std::string name = call.path().substr(kOneAnchor.size());
  std::vector<AnchorBook::Shared> anchors = anchors_asked_for(call);
  std::erase_if(anchors, [&](const auto& anchor) { return anchor->key.name != name; });
  if (anchors.empty()) refuse_unknown(name);
  if (anchors.size() > 1) {
    throw Problem(
        400, fmt::format("{} models have an anchor called '{}'; name one with ?model=", anchors.size(), name),
        "", "model");
  }
  return anchors.front();
}

}  // namespace

void create_anchor(Call& call) {
  Fields& body = call.body();
  const auto name = body.require<std::string>("name");
  check_anchor_name(name);
  require_opening(body);
  const Lease model = lease_model(call, Task::kGenerate);
  Request request = read_opening(call, *model);
  body.read("compress", request.takes_cold_pages);
  ignore_labels(body);
  body.refuse_unread();
  call.label(request);

  const AnchorBook::Shared anchor = model->prefixes().anchor(
      anchor_key(call, name), request, source_of(body.json()), [&] { call.heed_client(); });
  call.summary.usage.prompt_tokens = static_cast<int>(anchor->tokens.size());
  call.reply(describe_anchor(*anchor, call.services().models.anchors()));
}

void list_anchors(Call& call) {
  Json data = Json::array();
  for (const AnchorBook::Shared& anchor : anchors_asked_for(call))
    data.push_back(describe_anchor(*anchor, call.services().models.anchors()));
  call.reply({{"object", "list"}, {"data", std::move(data)}});
}

void get_anchor(Call& call) {
  const AnchorBook::Shared anchor = anchor_asked_for(call);
  // One that the library made may have any source.
  Json reply = Json::parse(anchor->source, nullptr, false);
  if (!reply.is_object()) reply = {{"prompt", anchor->tokens}};
  reply.update(describe_anchor(*anchor, call.services().models.anchors()));
  reply["token_ids"] = anchor->tokens;
  call.reply(reply);
}

void delete_anchor(Call& call) {
  const AnchorBook::Shared anchor = anchor_asked_for(call);
  const AnchorKey& key = anchor->key;
  if (!call.services().models.anchors().erase(key)) refuse_unknown(key.name);
  call.reply({{"object", "anchor"}, {"name", key.name}, {"model", key.model}, {"deleted", true}});
}

}  // namespace turing::server::openai
