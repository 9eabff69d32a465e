#include <nlohmann/json.hpp>

#include "base/text.hpp"
#include "server/anthropic/conversation.hpp"
#include "server/anthropic/handlers.hpp"
#include "server/anthropic/message_writer.hpp"
#include "server/generation.hpp"
#include "server/openai/parameters.hpp"
#include "server/turn.hpp"

// Fields that nothing here reads are let through: agents send those of every new beta to any server.
namespace turing::server::anthropic {
namespace {

// Each puts into the prompt something that Anthropic's own servers hold or fetch.
void refuse_hosted_features(Fields& body) {
  for (const char* name : {"compaction", "container", "thread"}) body.allow_only(name, "null");
  body.allow_only("mcp_servers", "[]");
}

// Other servers take these on this route, so a client may count on them.
void refuse_extensions(Fields& body) {
  for (const char* name : {"chat_template", "chat_template_kwargs", "reasoning_effort"})
    body.allow_only(name, "null");
  body.allow_only("n", "1");
  body.allow_only("logprobs", "false");
}

// Tools that the model may not call are only shown to it.
void refuse_tool_use(Fields& body) {
  std::optional<Fields> choice = body.object("tool_choice");
  const std::string type = choice ? choice->require<std::string>("type") : "auto";
  if (type == "none") return;
  if (type != "auto") body.refuse("tool_choice", "asks for a call, which is not supported");
  if (!body.objects("tools").empty())
    body.refuse("tools", "is not supported, except with a tool_choice of type none");
}

void refuse_output_format(Fields& body) {
  body.allow_only("output_format", "null");
  if (std::optional<Fields> config = body.object("output_config")) config->allow_only("format", "null");
}

// "adaptive" leaves the choice to the model, as saying nothing does.
std::string_view thinking_forbidden_by(Fields& body) {
  std::optional<Fields> thinking = body.object("thinking");
  const std::string type = thinking ? thinking->require<std::string>("type") : "adaptive";
  if (type != "adaptive" && type != "disabled") {
    thinking->refuse("type",
                     fmt::format("is '{}', but only adaptive and disabled are supported", printable(type)));
  }
  return type == "disabled" ? "thinking" : "";
}

struct Prompted {
  Lease model;
  Request request;
};

// Counting and answering share this, so a count is exact.
Prompted read_prompt(Call& call) {
  Fields& body = call.body();
  refuse_hosted_features(body);
  refuse_extensions(body);
  refuse_output_format(body);
  const Json messages = read_messages(body);
  const Json tools = read_tools(body);
  Turn turn{messages, tools.is_null() ? nullptr : &tools};
  if (!thinking_forbidden_by(body).empty()) turn.demands.thinking.enabled = false;
  const Lease model = call.lease(body.require<std::string>("model"), Task::kGenerate);
  return {model, prompt_for(turn, model->prompter())};
}

}  // namespace

void create_message(Call& call) {
  Fields& body = call.body();
  refuse_tool_use(body);
  body.require<int>("max_tokens");
  const std::vector<std::string> stops = body.list<std::string>("stop_sequences");
  if (std::ranges::count(stops, "") > 0) body.refuse("stop_sequences", "holds an empty string");
  MessageWriter writer(call, body.require<std::string>("model"), body.get<bool>("stream").value_or(false));

  auto [model, request] = read_prompt(call);
  request.stop = stops;
  openai::read_generation_settings(body, request);
  writer.expect(static_cast<int>(request.prompt.size()));

  Generation generation(call, model, {std::move(request)});
  while (const std::optional<Event> event = generation.next()) {
    if (const auto* sampled = event->as<Sampled>()) writer.add_text(sampled->parts.text);
    if (const auto* finished = event->as<Finished>()) writer.finish(*finished);
  }
}

void count_tokens(Call& call) { call.reply({{"input_tokens", read_prompt(call).request.prompt.size()}}); }

}  // namespace turing::server::anthropic
