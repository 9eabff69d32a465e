#include <algorithm>
#include <charconv>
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

using ReplyShape = ReplyWriter::Shape;

// In a reply's `context`, where a tile began. Tokens cannot hold an image, so such a context is refused.
constexpr Token kImagePlace = -1;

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
void load_or_unload(Call& call, ReplyShape shape, std::optional<KeepAlive> keep_alive) {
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
  for (const PlacedTile& tile : request.tiles) ending.tokens[tile.position] = kImagePlace;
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
  Images files;

  bool is_bare() const { return is_raw || !suffix.empty(); }
};

Question read_question(Fields& body) {
  const auto text = [&](const char* name) { return body.get<std::string>(name).value_or(""); };
  Question question{text("prompt"),
                    text("suffix"),
                    text("system"),
                    body.list<Token>("context"),
                    body.get<bool>("raw").value_or(false),
                    read_images(body)};
  if (std::ranges::count(question.earlier, kImagePlace) > 0) {
    body.refuse("context",
                "is of a prompt with images, which it cannot carry; send the conversation to /api/chat");
  }
  if (!question.suffix.empty() && !question.files.empty())
    body.refuse("images", "cannot be used with a suffix");
  if (question.is_bare()) {
    const char* why = question.is_raw ? "cannot be used with raw" : "cannot be used with a suffix";
    if (!question.system.empty()) body.refuse("system", why);
    if (!question.earlier.empty()) body.refuse("context", why);
    if (const Json* think = body.find("think"); think != nullptr && *think != false)
      body.refuse("think", why);
  }
  body.allow_only("template", R"("")");  // in Go's language
  return question;
}

// Gives each "[img-N]" in a raw prompt the model's own marker, and returns the files in that order. A prompt
// without any has its markers already.
Images place_files(std::string& prompt, Images files, const Prompter& prompter) {
  constexpr std::string_view kOpening = "[img-";
  if (files.empty() || !prompter.reads_images() || prompt.find(kOpening) == std::string::npos) return files;
  Images placed;
  std::string marked;
  std::string_view rest = prompt;
  for (size_t at = 0; (at = rest.find(kOpening)) != std::string_view::npos;) {
    marked.append(rest.substr(0, at)).append(prompter.image_marker());
    size_t index = files.size();
    const char* end =
        std::from_chars(rest.data() + at + kOpening.size(), rest.data() + rest.size(), index).ptr;
    rest.remove_prefix(end - rest.data());
    if (!rest.starts_with(']') || index >= files.size() || files[index].bytes.empty())
      fail("each [img-N] in the prompt must name another of the images, from 0 to {}", files.size() - 1);
    rest.remove_prefix(1);
    placed.push_back(std::exchange(files[index], {}));
  }
  if (placed.size() < files.size())
    fail("the prompt places {} of the {} images", placed.size(), files.size());
  prompt = marked.append(rest);
  return placed;
}

// Without the chat template.
Request continue_text(Call& call, Question& question, const Format& format, const Prompter& prompter) {
  if (!question.system.empty()) fail("system needs a chat template, and the model has none");
  const Images images = place_files(question.prompt, std::move(question.files), prompter);
  Request request = prompt_with_images(call, images, prompter, [&] {
    return question.suffix.empty() ? prompter.complete(question.prompt, images)
                                   : prompter.infill(question.prompt, question.suffix);
  });
  prompter.bind(request, format);
  return request;
}

// Takes the question's files.
Request ask(Call& call, Question& question, const Demands& demands, const Prompter& prompter) {
  if (question.is_bare() || !prompter.can_chat())
    return continue_text(call, question, demands.format, prompter);
  Json messages = Json::array();
  Images images;
  if (!question.system.empty()) messages.push_back({{"role", "system"}, {"content", question.system}});
  messages.push_back(
      {{"role", "user"}, {"content", content_of(question.prompt, std::move(question.files), images)}});
  return prompt_for(call, {messages, images, nullptr, demands}, prompter);
}

// They already start with the model's BOS, so the new prompt gives up its own.
void prepend(const std::vector<Token>& earlier, const ServedModel& model, Request& request) {
  if (earlier.empty()) return;
  for (const Token token : earlier) check_token("context", token, model.info().vocabulary);
  const std::vector<Token> opening = model.prompter().tokenizer().encode_prompt("");
  std::vector<Token>& prompt = request.prompt;
  const int64_t length = std::ssize(prompt);
  prompt.erase(prompt.begin(), std::ranges::mismatch(prompt, opening).in1);
  prompt.insert(prompt.begin(), earlier.begin(), earlier.end());
  const auto shift = static_cast<int>(std::ssize(prompt) - length);
  for (PlacedTile& tile : request.tiles) tile.position += shift;
  for (int& boundary : request.boundaries) boundary += shift;
}

}  // namespace

void generate(Call& call) {
  Fields& body = call.body();
  Question question = read_question(body);
  Settings settings = read_settings(body);
  if (question.prompt.empty() && question.suffix.empty() && question.files.empty()) {
    return load_or_unload(call, ReplyShape::kResponse, settings.keep_alive);
  }

  ReplyWriter writer(call, ReplyShape::kResponse, settings.is_streamed);
  const TimedLease lease(call, Task::kGenerate, settings.keep_alive);
  const ServedModel& model = *lease.model();
  call.add_named_effort(settings.demands.thinking);
  Request request = ask(call, question, settings.demands, model.prompter());
  prepend(question.earlier, model, request);
  Ending ending = write_reply(call, lease, read_context(body, model), std::move(request), writer);
  if (!question.is_raw) ending.summary["context"] = ending.tokens;
  writer.finish(ending.reason, ending.summary);
}

void chat(Call& call) {
  Fields& body = call.body();
  Images images;
  const Json messages = read_messages(body, images);
  const Json tools = read_tools(body);
  Settings settings = read_settings(body);
  if (messages.empty()) return load_or_unload(call, ReplyShape::kMessage, settings.keep_alive);

  ReplyWriter writer(call, ReplyShape::kMessage, settings.is_streamed);
  const TimedLease lease(call, Task::kGenerate, settings.keep_alive);
  call.add_named_effort(settings.demands.thinking);
  const int context = read_context(body, *lease.model());
  const auto render = [&](const Json& kept) {
    return prompt_for(call, {kept, images, tools.is_null() ? nullptr : &tools, settings.demands},
                      lease.model()->prompter());
  };
  Fitted fitted = settings.may_truncate ? fit_history(messages, context, render) : Fitted{render(messages)};
  Ending ending = write_reply(call, lease, context, std::move(fitted.request), writer);
  if (fitted.dropped_messages > 0) ending.summary["dropped_messages"] = fitted.dropped_messages;
  writer.finish(ending.reason, ending.summary);
}

}  // namespace turing::server::ollama
