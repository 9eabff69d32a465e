#include <algorithm>
#include <nlohmann/json.hpp>

#include "server/generation.hpp"
#include "server/openai/handlers.hpp"
#include "server/openai/messages.hpp"
#include "server/openai/parameters.hpp"
#include "server/openai/response_history.hpp"
#include "server/openai/response_writer.hpp"
#include "server/openai/shown_scores.hpp"

namespace turing::server::openai {
namespace {

void refuse_unsupported(Fields& body) {
  if (auto text = body.object("text")) {
    text->allow_only("format", R"({"type": "text"})");
    text->allow_only("verbosity", R"("medium")");
    text->refuse_unread();
  }
  body.allow_only("background", "false");
  body.allow_only("context_management", "[]");
  body.allow_only("conversation", "null");
  body.allow_only("prompt", "null");
  body.allow_only("truncation", R"("disabled")");
  body.ignore({"max_tool_calls", "storage_routing", "stream_options"});
  body.refuse_unread();
}

// The path of the field that forbids thinking, if one does.
std::string read_reasoning(Fields& body) {
  std::optional<Fields> reasoning = body.object("reasoning");
  if (!reasoning) return "";
  reasoning->ignore({"effort", "generate_summary", "summary"});
  reasoning->refuse_unread();
  return read_reasoning_effort(*reasoning, "effort");
}

Request read_request(Fields& body, Json messages, const Prompter& prompter) {
  if (const std::string instructions = body.get<std::string>("instructions").value_or("");
      !instructions.empty()) {
    messages.insert(messages.begin(), Json{{"role", "system"}, {"content", instructions}});
  }
  const Json tools = read_response_tools(body);
  const Conversation conversation{.messages = messages, .tools = tools.is_null() ? nullptr : &tools};
  Request request = apply_template(body, conversation, read_reasoning(body), prompter);

  read_generation_settings(body, request);
  read_max_tokens(body, "max_output_tokens", request);
  const int alternatives = read_alternatives(body, "top_logprobs").value_or(0);
  // All else that may be included belongs to kinds of output that no reply here has.
  if (std::ranges::count(body.list<std::string>("include"), "message.output_text.logprobs") > 0 ||
      alternatives > 0) {
    request.logprobs = alternatives;
  }
  refuse_unsupported(body);
  return request;
}

// So that 0.7 does not come back as 0.699999988.
double widen(float value) { return Json::parse(fmt::format("{}", value)); }

Json describe_settings(Call& call, const ServedModel& model, const Request& request) {
  Fields& body = call.body();
  const auto given = [&](std::string_view name, const Json& otherwise = nullptr) {
    const Json* value = body.find(name);
    return value != nullptr ? *value : otherwise;
  };
  const std::optional<Fields> metadata = body.object("metadata");
  return {
      {"id",
       random_id(kResponsePrefix)},  // it unlocks a conversation, so it is not the call's, which is logged
      {"object", "response"},
      {"model", model.name()},
      {"background", false},
      {"instructions", given("instructions")},
      {"max_output_tokens", request.max_tokens ? Json(*request.max_tokens) : Json()},
      {"metadata", metadata ? metadata->json() : Json::object()},
      {"parallel_tool_calls", body.get<bool>("parallel_tool_calls").value_or(true)},
      {"previous_response_id", given("previous_response_id")},
      {"store", body.get<bool>("store").value_or(true)},
      {"temperature", widen(request.sampling.temperature)},
      {"text", {{"format", {{"type", "text"}}}}},
      {"tool_choice", given("tool_choice", "auto")},
      {"tools", given("tools", Json::array())},
      {"top_logprobs", request.logprobs.value_or(0)},
      {"top_p", widen(request.sampling.top_p)},
      {"truncation", "disabled"}};
}

void generate(Call& call, const Lease& model, const Request& request, ResponseWriter& writer) {
  ShownScores scores({&request, 1}, 1, model->context(), call.is_streamed());
  Generation generation(call, model, {request});
  while (const std::optional<Event> event = generation.next()) {
    if (const auto* sampled = event->as<Sampled>()) {
      writer.add(*sampled, scores.of(*sampled));
    } else if (const auto* finished = event->as<Finished>()) {
      writer.finish(*finished);
    }
  }
}

bool store(Call& call, const Json& response, Json history, const Prompter& prompter) {
  for (Fields& item : Fields(response).objects("output")) add_item(history, item, prompter);
  return call.services().responses.put(call.tenant(), {response["id"], response.dump(), history.dump()});
}

std::string id_in_path(const Call& call) {
  return call.path().substr(std::string_view("/v1/responses/").size());
}

}  // namespace

void create_response(Call& call) {
  Fields& body = call.body();
  refuse_tool_use(body);
  if (body.get<bool>("stream").value_or(false)) call.stream(Framing::kServerSentEvents);
  const Lease model = lease_model(call, Task::kGenerate);
  const Prompter& prompter = model->prompter();
  Json history = read_history(call, prompter);
  const Request request = read_request(body, history, prompter);

  ResponseWriter writer(call, prompter.tokenizer(), describe_settings(call, *model, request));
  try {
    generate(call, model, request, writer);
  } catch (const Problem& problem) {
    if (!call.has_begun()) throw;
    writer.fail(problem);
  }
  Json& response = writer.response();
  if (response["store"]) response["store"] = store(call, response, std::move(history), prompter);
  writer.send();
}

void get_response(Call& call) {
  if (call.exchange().target().find("stream=true") != std::string_view::npos) {
    throw Problem(400, "stream is not supported for a stored response", "", "stream");
  }
  call.exchange().respond(200, "application/json", find_response(call, id_in_path(call), "")->response);
}

void delete_response(Call& call) {
  const auto stored = find_response(call, id_in_path(call), "");
  call.services().responses.erase(call.tenant(), stored->id);
  call.reply({{"id", stored->id}, {"object", "response"}, {"deleted", true}});
}

}  // namespace turing::server::openai
