#include <algorithm>
#include <nlohmann/json.hpp>

#include "server/effort.hpp"
#include "server/generation.hpp"
#include "server/openai/formats.hpp"
#include "server/openai/handlers.hpp"
#include "server/openai/messages.hpp"
#include "server/openai/parameters.hpp"
#include "server/openai/response_history.hpp"
#include "server/openai/response_writer.hpp"
#include "server/openai/shown_scores.hpp"

namespace turing::server::openai {
namespace {

void refuse_unsupported(Fields& body) {
  body.allow_only("background", "false");
  body.allow_only("context_management", "[]");
  body.allow_only("conversation", "null");
  body.allow_only("prompt", "null");
  body.allow_only("truncation", R"("disabled")");
  body.ignore({"max_tool_calls", "storage_routing", "stream_options"});
  body.allow_only("return_token_ids", "false");
  body.refuse_unread();
}

Thinking read_reasoning(Fields& body) {
  std::optional<Fields> reasoning = body.object("reasoning");
  if (!reasoning) return {};
  const Thinking thinking = read_effort(*reasoning, "effort");
  reasoning->allow_only("context", R"("auto")");
  reasoning->allow_only("mode", R"("standard")");
  reasoning->ignore({"generate_summary", "summary"});  // the whole thought is sent
  reasoning->refuse_unread();
  return thinking;
}

AskedFormat read_text_format(Fields& body) {
  std::optional<Fields> text = body.object("text");
  if (!text) return read_format(body);
  AskedFormat asked = read_format(body, &*text);
  text->allow_only("verbosity", R"("medium")");
  text->refuse_unread();
  return asked;
}

Request render_history(Call& call, const History& history, const ResponseTools& tools,
                       const Prompter& prompter) {
  Fields& body = call.body();
  Json messages = history.messages();
  if (const std::string instructions = body.get<std::string>("instructions").value_or("");
      !instructions.empty()) {
    messages.insert(messages.begin(), Json{{"role", "system"}, {"content", instructions}});
  }
  const AskedFormat asked = read_text_format(body);
  try {
    return apply_template(call,
                          {.messages = messages, .tools = tools.functions(), .images = history.images()},
                          {asked.format, tools.read_choice(body), read_reasoning(body)}, prompter);
  } catch (const UnmetDemand& error) {
    throw tools.relocate(error);
  }
}

void read_settings(Fields& body, Request& request) {
  read_generation_settings(body, request);
  read_max_tokens(body, "max_output_tokens", request);
  const int alternatives = read_alternatives(body, "top_logprobs").value_or(0);
  // All else that may be included belongs to kinds of output that no reply here has.
  if (std::ranges::count(body.list<std::string>("include"), "message.output_text.logprobs") > 0 ||
      alternatives > 0) {
    request.logprobs = alternatives;
  }
  refuse_unsupported(body);
}

// So that 0.7 does not come back as 0.699999988.
double widen(float value) { return Json::parse(fmt::format("{}", value)); }

Json describe_settings(Call& call, const ResponseTools& tools, const Request& request) {
  Fields& body = call.body();
  const auto given = [&](std::string_view name, const Json& otherwise = nullptr) {
    const Json* value = body.find(name);
    return value != nullptr ? *value : otherwise;
  };
  Json text = given("text", Json::object());
  if (text["format"].is_null()) text["format"] = {{"type", "text"}};
  const std::optional<Fields> metadata = body.object("metadata");
  return {
      {"id",
       random_id(kResponsePrefix)},  // it unlocks a conversation, so it is not the call's, which is logged
      {"object", "response"},
      {"model", call.model_name()},
      {"background", false},
      {"instructions", given("instructions")},
      {"max_output_tokens", request.max_tokens ? Json(*request.max_tokens) : Json()},
      {"metadata", metadata ? metadata->json() : Json::object()},
      {"parallel_tool_calls", body.get<bool>("parallel_tool_calls").value_or(true)},
      {"previous_response_id", given("previous_response_id")},
      {"reasoning", given("reasoning")},
      {"store", body.get<bool>("store").value_or(true)},
      {"temperature", widen(request.sampling.temperature)},
      {"text", std::move(text)},
      {"tool_choice", given("tool_choice", "auto")},
      {"tools", tools.served()},
      {"top_logprobs", request.logprobs.value_or(0)},
      {"top_p", widen(request.sampling.top_p)},
      {"truncation", "disabled"}};
}

void generate(Call& call, const Lease& model, const Request& request, ResponseWriter& writer) {
  ShownScores scores({&request, 1}, 1, model->context(), call.is_streamed());
  TextScores text_scores(model->prompter().tokenizer(), model->prompter().reasons());
  Generation generation(call, model, {request});
  while (const std::optional<Event> event = generation.next()) {
    if (const auto* sampled = event->as<Sampled>()) {
      writer.add(sampled->parts, text_scores.push(*sampled, scores.of(*sampled)));
    } else if (const auto* finished = event->as<Finished>()) {
      writer.add({}, text_scores.finish());
      writer.finish(*finished);
    }
  }
}

std::string id_in_path(const Call& call) {
  return call.path().substr(std::string_view("/v1/responses/").size());
}

}  // namespace

void create_response(Call& call) {
  Fields& body = call.body();
  if (body.get<bool>("stream").value_or(false)) call.stream(Framing::kServerSentEvents);
  const Lease model = lease_model(call, Task::kGenerate);
  const Prompter& prompter = model->prompter();
  History history(call, prompter);
  const ResponseTools tools(body);
  Request request = render_history(call, history, tools, prompter);
  read_settings(body, request);

  ResponseWriter writer(call, prompter.tokenizer(), tools, describe_settings(call, tools, request));
  try {
    generate(call, model, request, writer);
  } catch (const Problem& problem) {
    if (!call.has_begun()) throw;
    writer.fail(problem);
  }
  Json& response = writer.response();
  if (response["store"]) response["store"] = std::move(history).store(response);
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
