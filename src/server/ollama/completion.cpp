#include <algorithm>
#include <nlohmann/json.hpp>

#include "server/generation.hpp"
#include "server/ollama/demands.hpp"
#include "server/ollama/handlers.hpp"
#include "server/ollama/history.hpp"
#include "server/ollama/parameters.hpp"
#include "server/ollama/reply_writer.hpp"
#include "server/openai/shown_scores.hpp"
#include "server/openai/spelling.hpp"
#include "server/turn.hpp"

namespace turing::server::ollama {
namespace {

using Shape = ReplyWriter::Shape;

// What /api/generate and /api/chat both take.
struct Settings {
  std::optional<KeepAlive> keep_alive;
  bool is_streamed;
  bool may_truncate;
  Demands demands;
};

// Call it after reading a route's own fields: it refuses all that are left.
Settings read_settings(Fields& body) {
  for (const char* name : {"shift", "_debug_render_only"}) body.allow_only(name, "false");
  Settings settings{read_keep_alive(body), body.get<bool>("stream").value_or(true),
                    body.get<bool>("truncate").value_or(true), read_demands(body)};
  body.ignore({"model", "options", "num_predict", "logprobs", "top_logprobs"});  // which are read later
  body.ignore({"metadata"});
  body.refuse_unread();
  return settings;
}

// What a request without a prompt means. Ollama never streams this reply.
void load_or_unload(Call& call, Shape shape, std::optional<KeepAlive> keep_alive) {
  ReplyWriter writer(call, shape, false);
  const std::string name = read_model_name(call.body());
  if (keep_alive == KeepAlive::zero()) {
    call.services().models.unload(call.services().catalog.find(name));
    return writer.finish("unload");
  }
  call.lease(name, std::nullopt, keep_alive);
  writer.finish("load");
}

struct Ending {
  const char* reason = "stop";
  Json summary;
  std::vector<Token> tokens;  // the prompt's and the reply's
};

Ending write_reply(Call& call, const TimedLease& lease, int context, Request request, ReplyWriter& writer) {
  require_fit(request, context);
  read_options(call.body(), request);
  openai::ShownScores scores({&request, 1}, 1, lease.model()->context(), call.is_streamed());
  const Tokenizer& tokenizer = lease.model()->prompter().tokenizer();

  Ending ending{.tokens = request.prompt};
  Generation generation(call, lease.model(), {std::move(request)});
  while (const std::optional<Event> event = generation.next()) {
    if (const auto* sampled = event->as<Sampled>()) {
      ending.tokens.push_back(sampled->token);
      const TokenScore* score = scores.of(*sampled);
      writer.add(sampled->parts,
                 score != nullptr ? openai::describe_score(tokenizer, sampled->token, *score) : Json());
    } else if (const auto* finished = event->as<Finished>()) {
      const FinishReason reason = finished->reason;
      if (reason == FinishReason::kMaxTokens || reason == FinishReason::kContextFull)
        ending.reason = "length";
    }
  }

  const Usage& usage = generation.usage();
  lease.add_durations(ending.summary);
  ending.summary.update({{"prompt_eval_count", usage.prompt_tokens},
                         {"prompt_eval_cached_count", usage.cached_tokens},
                         {"prompt_eval_duration", nanoseconds(generation.prompt_time())},
                         {"eval_count", usage.reply_tokens},
                         {"eval_duration", nanoseconds(generation.reply_time())}});
  return ending;
}

// The fields of /api/generate that make its prompt.
struct Question {
  std::string prompt;
  std::string suffix;
  std::string system;
  std::vector<Token> earlier;  // the `context` of an earlier reply
  bool is_raw;

  bool is_bare() const { return is_raw || !suffix.empty(); }
};

Question read_question(Fields& body) {
  const auto text = [&](const char* name) { return body.get<std::string>(name).value_or(""); };
  Question question{text("prompt"), text("suffix"), text("system"), body.list<Token>("context"),
                    body.get<bool>("raw").value_or(false)};
  if (question.is_bare()) {
    const char* why = question.is_raw ? "cannot be used with raw" : "cannot be used with a suffix";
    if (!question.system.empty()) body.refuse("system", why);
    if (!question.earlier.empty()) body.refuse("context", why);
    if (const Json* think = body.find("think"); think != nullptr && *think != false)
      body.refuse("think", why);
  }
  body.allow_only("template", R"("")");  // in Go's language
  body.allow_only("images", "[]");
  return question;
}

// Without the chat template.
Request continue_text(const Question& question, const Format& format, const Prompter& prompter) {
  if (!question.system.empty()) fail("system needs a chat template, and the model has none");
  Request request = question.suffix.empty() ? prompter.complete(question.prompt)
                                            : prompter.infill(question.prompt, question.suffix);
  prompter.bind(request, format);
  return request;
}

Request ask(const Question& question, const Demands& demands, const Prompter& prompter) {
  if (question.is_bare() || !prompter.can_chat()) return continue_text(question, demands.format, prompter);
  Json messages = Json::array();
  if (!question.system.empty()) messages.push_back({{"role", "system"}, {"content", question.system}});
  messages.push_back({{"role", "user"}, {"content", question.prompt}});
  return prompt_for({messages, nullptr, demands}, prompter);
}

// They already start with the model's BOS, so the new prompt gives up its own.
void prepend(const std::vector<Token>& earlier, const ServedModel& model, std::vector<Token>& prompt) {
  if (earlier.empty()) return;
  for (const Token token : earlier) check_token("context", token, model.info().vocabulary);
  const std::vector<Token> opening = model.prompter().tokenizer().encode_prompt("");
  prompt.erase(prompt.begin(), std::ranges::mismatch(prompt, opening).in1);
  prompt.insert(prompt.begin(), earlier.begin(), earlier.end());
}

}  // namespace

void generate(Call& call) {
  Fields& body = call.body();
  const Question question = read_question(body);
  Settings settings = read_settings(body);
  if (question.prompt.empty() && question.suffix.empty()) {
    return load_or_unload(call, Shape::kResponse, settings.keep_alive);
  }

  ReplyWriter writer(call, Shape::kResponse, settings.is_streamed);
  const TimedLease lease(call, Task::kGenerate, settings.keep_alive);
  const ServedModel& model = *lease.model();
  call.add_named_effort(settings.demands.thinking);
  Request request = ask(question, settings.demands, model.prompter());
  prepend(question.earlier, model, request.prompt);
  Ending ending = write_reply(call, lease, read_context(body, model), std::move(request), writer);
  if (!question.is_raw) ending.summary["context"] = ending.tokens;
  writer.finish(ending.reason, ending.summary);
}

void chat(Call& call) {
  Fields& body = call.body();
  const Json messages = read_messages(body);
  const Json tools = read_tools(body);
  Settings settings = read_settings(body);
  if (messages.empty()) return load_or_unload(call, Shape::kMessage, settings.keep_alive);

  ReplyWriter writer(call, Shape::kMessage, settings.is_streamed);
  const TimedLease lease(call, Task::kGenerate, settings.keep_alive);
  call.add_named_effort(settings.demands.thinking);
  const int context = read_context(body, *lease.model());
  const auto render = [&](const Json& kept) {
    return prompt_for({kept, tools.is_null() ? nullptr : &tools, settings.demands},
                      lease.model()->prompter());
  };
  Fitted fitted = settings.may_truncate ? fit_history(messages, context, render) : Fitted{render(messages)};
  Ending ending = write_reply(call, lease, context, std::move(fitted.request), writer);
  if (fitted.dropped_messages > 0) ending.summary["dropped_messages"] = fitted.dropped_messages;
  writer.finish(ending.reason, ending.summary);
}

}  // namespace turing::server::ollama
