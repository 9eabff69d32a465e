#include <algorithm>
#include <nlohmann/json.hpp>

#include "server/disclosure.hpp"
#include "server/model_card.hpp"
#include "server/ollama/handlers.hpp"
#include "server/ollama/parameters.hpp"
#include "server/timestamp.hpp"
#include "text/reply/syntax.hpp"

namespace turing::server::ollama {
namespace {

std::string format_parameters(int64_t parameters) {
  const auto count = static_cast<double>(parameters);
  if (count >= 1e9) return fmt::format("{:.1f}B", count / 1e9);
  if (count >= 1e6) return fmt::format("{:.2f}M", count / 1e6);
  return count > 0 ? fmt::format("{:.0f}K", count / 1e3) : "";
}

Json details_of(const ListedModel& model, Clock::time_point deadline) {
  const auto [info, commonest_type] = header_of(model, deadline);
  std::error_code unreadable;
  return {{"parent_model", model.parent},
          {"format", std::filesystem::is_directory(model.path, unreadable) ? "safetensors" : "gguf"},
          {"family", info.family},
          {"families", info.family.empty() ? Json::array() : Json::array({info.family})},
          {"parameter_size", format_parameters(info.parameters)},
          {"quantization_level", commonest_type}};
}

// What one listing may spend on models that it sees for the first time.
constexpr std::chrono::seconds kReadingTime{1};
// Clients need a date, and Ollama too gives a distant one for "never".
constexpr const char* kNever = "2262-01-01T00:00:00Z";

// Without a size and a date if its files have gone since it was loaded.
ListedModel entry_of(const ModelName& model, const std::vector<ListedModel>& listed) {
  const auto entry = std::ranges::find(listed, model.path, &ListedModel::path);
  return entry != listed.end() ? ListedModel{model, entry->bytes, entry->modified} : ListedModel{model};
}

Json describe_listed(const ListedModel& model, Clock::time_point deadline) {
  const std::string modified = timestamp(model.modified);
  return {{"name", model.name},
          {"model", model.name},
          {"modified_at", modified},
          {"size", model.bytes},
          {"digest", digest_of(fmt::format("{} {} {}", model.name, model.bytes, modified))},
          {"details", details_of(model, deadline)}};
}

// Clients size their prompts by it, so what the server holds counts for more than what the model allows.
int context_of(const ModelName& model, const ModelCard& card, const ModelPool& pool) {
  for (const LoadedModel& loaded : pool.loaded()) {
    if (loaded.path == model.path) return loaded.context;
  }
  return card.info.context;
}

std::string parameters_of(const Request& defaults, int context) {
  const Sampling& sampling = defaults.sampling;
  std::string lines = fmt::format(
      "num_ctx {}\ntemperature {}\ntop_k {}\ntop_p {}\nmin_p {}\nrepeat_penalty {}", context,
      sampling.temperature, sampling.top_k, sampling.top_p, sampling.min_p, sampling.repetition_penalty);
  const auto add = [&](std::string_view name, const auto& value) {
    lines += fmt::format("\n{} {}", name, value);
  };
  if (sampling.repetition_window) add("repeat_last_n", *sampling.repetition_window);
  if (sampling.presence_penalty != 0) add("presence_penalty", sampling.presence_penalty);
  if (sampling.frequency_penalty != 0) add("frequency_penalty", sampling.frequency_penalty);
  if (sampling.seed) add("seed", *sampling.seed);
  if (defaults.max_tokens) add("num_predict", *defaults.max_tokens);
  for (const std::string& stop : defaults.stop) add("stop", Json(stop).dump());
  return lines;
}

// Under GGUF's keys.
Json model_info_of(const std::string& name, const ModelInfo& info, int context) {
  const auto key = [&](const char* rest) { return fmt::format("{}.{}", info.family, rest); };
  return {{"general.architecture", info.family},
          {"general.basename", name.substr(name.find('/') + 1)},
          {"general.parameter_count", info.parameters},
          {key("context_length"), context},
          {key("embedding_length"), info.width},
          {key("block_count"), info.layers},
          {key("attention.head_count"), info.query_heads},
          {key("attention.head_count_kv"), info.key_heads},
          {key("vocab_size"), info.vocabulary}};
}

Json capabilities_of(const ModelCard& card) {
  Json capabilities = Json::array();
  if (card.info.task == Task::kGenerate) capabilities.push_back("completion");
  if (card.info.task == Task::kEmbed) capabilities.push_back("embedding");
  if (card.info.vision) capabilities.push_back("vision");
  if (card.can_infill) capabilities.push_back("insert");
  if (card.info.task == Task::kGenerate && !card.chat_template.empty()) {
    capabilities.push_back("tools");
    if (syntax_of(card.chat_template).thought) capabilities.push_back("thinking");
  }
  return capabilities;
}

}  // namespace

void list_models(Call& call) {
  const std::vector<ListedModel> listed = call.services().catalog.list();
  const auto deadline = Clock::now() + kReadingTime;
  Json models = Json::array();
  for (const ListedModel& model : listed) models.push_back(describe_listed(model, deadline));
  call.reply({{"models", models}});
}

void list_loaded(Call& call) {
  const std::vector<ListedModel> listed = call.services().catalog.list();
  Json models = Json::array();
  for (const LoadedModel& model : call.services().models.loaded()) {
    Json entry = describe_listed(entry_of(model, listed), Clock::time_point::max());
    entry.erase("modified_at");
    entry.update({{"size", model.bytes + model.host_bytes},
                  {"size_vram", model.device == Device::kCuda ? model.bytes : 0},
                  {"expires_at", model.expires ? timestamp(*model.expires) : kNever},
                  {"context_length", model.context}});
    models.push_back(std::move(entry));
  }
  call.reply({{"models", models}});
}

void show(Call& call) {
  const Services& services = call.services();
  const ListedModel model =
      entry_of(services.catalog.find(read_model_name(call.body())), services.catalog.list());
  const ModelCard card = card_of(model);
  const Preset& preset = card.preset;
  const int context = std::min(context_of(model, card, services.models), preset.context.value_or(INT32_MAX));
  // Continue looks for the Go variable's name to learn that it may send a suffix.
  const char* note = card.can_infill ? "{#- Given a .Suffix, the model fills in the middle instead. #}" : "";
  Json shown{{"parameters", parameters_of(card.defaults, context)},
             {"template", note + card.chat_template},
             {"details", details_of(model, Clock::time_point::max())},
             {"model_info", model_info_of(model.name, card.info, context)},
             {"capabilities", capabilities_of(card)},
             {"modified_at", timestamp(model.modified)}};
  if (!preset.system.empty()) shown["system"] = preset.system;
  for (const auto& [role, content] : preset.messages)
    shown["messages"].push_back({{"role", role}, {"content", content}});
  call.reply(shown);
}

}  // namespace turing::server::ollama
