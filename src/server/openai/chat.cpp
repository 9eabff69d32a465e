#include <nlohmann/json.hpp>

#include "server/openai/choices.hpp"
#include "server/openai/handlers.hpp"
#include "server/openai/messages.hpp"
#include "server/openai/parameters.hpp"
#include "server/openai/spelling.hpp"

namespace turing::server::openai {
namespace {

Request read_request(Fields& body, const ServedModel& model) {
  Request request = read_conversation(body, model.prompter());
  read_generation_settings(body, request);
  read_max_tokens(body, "max_completion_tokens", request);

  const int alternatives = read_alternatives(body, "top_logprobs").value_or(0);
  if (body.get<bool>("logprobs").value_or(false)) request.logprobs = alternatives;
  if (alternatives > 0 && !request.logprobs) body.refuse("top_logprobs", "needs logprobs to be true");

  body.allow_only("audio", "null");
  body.allow_only("echo", "false");
  body.allow_only("function_call", R"("none")");
  body.allow_only("functions", "[]");
  body.allow_only("modalities", R"(["text"])");
  body.allow_only("verbosity", R"("medium")");
  body.allow_only("web_search_options", "null");
  body.refuse_unread();
  validate_prompt(request, model.info().vocabulary, model.context());
  return request;
}

Json describe_logprobs(const ChoicePiece& piece, const Tokenizer& tokenizer) {
  Json content = Json::array();
  for (const Scored& one : piece.reply) content.push_back(describe_score(tokenizer, one.token, one.score));
  return {{"content", std::move(content)}, {"refusal", nullptr}};
}

std::vector<Json> describe_message(const ChoicePiece& piece, Json logprobs) {
  std::vector<Json> choices;
  choices.push_back({{"index", piece.index},
                     {"message", {{"role", "assistant"}, {"content", piece.text}, {"refusal", nullptr}}},
                     {"logprobs", std::move(logprobs)},
                     {"finish_reason", piece.finish_reason}});
  return choices;
}

std::vector<Json> describe_deltas(const ChoicePiece& piece, Json logprobs) {
  std::vector<Json> choices;
  const auto add = [&](Json delta, Json scores, Json finish_reason) {
    choices.push_back({{"index", piece.index},
                       {"delta", std::move(delta)},
                       {"logprobs", std::move(scores)},
                       {"finish_reason", std::move(finish_reason)}});
  };
  if (piece.is_first) add({{"role", "assistant"}, {"content", ""}}, nullptr, nullptr);
  if (!piece.text.empty() || !piece.reply.empty())
    add({{"content", piece.text}}, std::move(logprobs), nullptr);
  if (piece.finish_reason != nullptr) add(Json::object(), nullptr, piece.finish_reason);
  return choices;
}

}  // namespace

void create_chat_completion(Call& call) {
  Fields& body = call.body();
  const ChoiceOptions options(body);
  refuse_tool_use(body);
  if (options.is_streamed) call.stream(Framing::kServerSentEvents);
  const Lease model = lease_model(call, Task::kGenerate);
  const std::vector<Request> prompts{read_request(body, *model)};

  const auto describe = [&](const ChoicePiece& piece) {
    Json logprobs =
        prompts.front().logprobs ? describe_logprobs(piece, model->prompter().tokenizer()) : Json();
    return (options.is_streamed ? describe_deltas : describe_message)(piece, std::move(logprobs));
  };
  answer_with_choices(call, model, prompts, options,
                      {"chatcmpl-", "chat.completion", "chat.completion.chunk", describe});
}

void render_chat_completion(Call& call) {
  Fields& body = call.body();
  body.ignore({"best_of", "n", "stream", "stream_options", "tool_choice"});
  const Lease model = lease_model(call, Task::kGenerate);
  call.reply({{"token_ids", read_request(body, *model).prompt}});
}

}  // namespace turing::server::openai
