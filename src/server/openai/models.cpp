#include <algorithm>
#include <nlohmann/json.hpp>

#include "server/model_card.hpp"
#include "server/openai/handlers.hpp"

namespace turing::server::openai {
namespace {

Json describe_listed(const Services& services, const ListedModel& model,
                     const std::vector<LoadedModel>& loaded,
                     Clock::time_point deadline = Clock::time_point::max()) {
  Json card = {{"id", model.name},
               {"object", "model"},
               {"created", unix_time(model.modified)},
               {"owned_by", "turing"}};
  if (model.adapter != nullptr) card["parent"] = model.parent;
  if (services.source && model.adapter == nullptr && model.path == services.catalog.added().front().path)
    card["prefill_with"] = services.source->name;
  constexpr std::array kTaskNames{"generate", "embed", "rank"};
  if (const ModelInfo info = header_of(model, deadline).info; !info.family.empty()) {
    card["task"] = kTaskNames[static_cast<size_t>(info.task)];
    card["input_modalities"] = info.vision ? Json::array({"text", "image"}) : Json::array({"text"});
  }
  // Memory may hold less than a model's own context, so it is known only after loading.
  const auto running = std::ranges::find(loaded, model.path, &ModelName::path);
  if (running != loaded.end()) card["max_model_len"] = running->context;
  return card;
}

}  // namespace

void list_models(Call& call) {
  const std::vector<LoadedModel> loaded = call.services().models.loaded();
  const auto deadline = after(Seconds(1));  // for files that have not been read before
  Json cards = Json::array();
  for (const ListedModel& model : call.services().catalog.list())
    cards.push_back(describe_listed(call.services(), model, loaded, deadline));
  call.reply({{"object", "list"}, {"data", std::move(cards)}});
}

void get_model(Call& call) {
  const std::string id = call.path().substr(std::string_view("/v1/models/").size());
  if (id.empty()) return list_models(call);
  const Catalog& catalog = call.services().catalog;
  const ModelName found = catalog.find(id);
  const std::vector<ListedModel> models = catalog.list();
  auto model = std::ranges::find(models, id, &ModelName::name);
  if (model == models.end()) model = std::ranges::find(models, found.name, &ModelName::name);
  if (model == models.end()) model = std::ranges::find(models, found.path, &ModelName::path);
  if (model == models.end())
    throw Problem(404, fmt::format("model '{}' not found", found.name), "model_not_found", "model");
  call.reply(describe_listed(call.services(), *model, call.services().models.loaded()));
}

}  // namespace turing::server::openai
