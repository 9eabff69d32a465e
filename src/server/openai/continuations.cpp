#include <algorithm>
#include <nlohmann/json.hpp>

#include "server/generation.hpp"
#include "server/openai/choices.hpp"
#include "server/openai/handlers.hpp"
#include "server/openai/history_tokens.hpp"
#include "server/openai/messages.hpp"
#include "server/openai/parameters.hpp"
#include "server/openai/spelling.hpp"

// How likely each of some texts is to come next.
namespace turing::server::openai {
namespace {

constexpr const char* kField = "continuations";
// Each continuation has a copy of the prompt.
constexpr size_t kMaxCopiedTokens = 1 << 23;
// Each also has the images decoded again.
constexpr size_t kMaxWithImages = 32;

// The text is tokenized together with what it follows, since the two may share a token.
Request followed_by(const std::string& text, Call& call, const Prompter& prompter) {
  Fields& body = call.body();
  if (body.find("messages") != nullptr) return read_conversation(call, prompter, {.said = &text});
  Request request = prompter.complete(body.require<std::string>("prompt") + text);
  keep_history_tokens(body, request, prompter.tokenizer());
  return request;
}

// All are scored from one position: the first at which any of them departs from the bare prompt.
std::vector<Request> read_requests(Call& call, const ServedModel& model) {
  Fields& body = call.body();
  const std::vector<std::string> texts = body.list<std::string>(kField);
  check_count(body, kField, texts.size());
  const Request bare = followed_by("", call, model.prompter());
  validate_prompt(bare, model.info().vocabulary, model.context());
  if (const size_t most = kMaxCopiedTokens / bare.prompt.size(); texts.size() > most)
    body.refuse(kField,
                fmt::format("is limited to {} after a prompt of {} tokens", most, bare.prompt.size()));
  if (!bare.tiles.empty() && texts.size() > kMaxWithImages)
    body.refuse(kField, fmt::format("is limited to {} after images", kMaxWithImages));
  ignore_labels(body);
  body.ignore({"handoff"});  // which `Generation` reads
  body.refuse_unread();

  std::vector<Request> requests;
  auto shared = std::ssize(bare.prompt);
  for (const std::string& text : texts) {
    call.heed_client();
    Request whole = followed_by(text, call, model.prompter());
    validate_prompt(whole, model.info().vocabulary, model.context());
    const auto own = std::ranges::mismatch(whole.prompt, bare.prompt).in1;
    if (own == whole.prompt.end())
      body.refuse(fmt::format("{}[{}]", kField, requests.size()), "adds no token to the prompt");
    shared = std::min(shared, own - whole.prompt.begin());
    requests.push_back({.prompt = std::move(whole.prompt),
                        .tiles = bare.tiles,
                        .max_tokens = 0,
                        .score_prompt = true,
                        .boundaries = bare.boundaries});
  }
  if (shared == 0) body.refuse("prompt", "is too short: a continuation changes its first token");
  for (Request& request : requests) {
    request.first_scored = static_cast<int>(shared);
    request.boundaries.push_back(request.first_scored - 1);
  }
  return requests;
}

}  // namespace

void score_continuations(Call& call) {
  const Lease model = lease_model(call, Task::kGenerate);
  std::vector<Request> requests = read_requests(call, *model);
  const std::span shared = std::span(requests.front().prompt).first(requests.front().first_scored);
  Json reply = {{"model", call.model_name()}, {"prompt_token_ids", shared}};
  Json data(requests.size(), Json::object());

  Generation generation(call, model, std::move(requests));
  while (const std::optional<Event> event = generation.next()) {
    if (const auto* scored = event->as<Scored>()) {
      data[event->request]["token_ids"].push_back(scored->token);
      data[event->request]["token_logprobs"].push_back(shown_logprob(scored->score.logprob));
    }
  }
  reply["data"] = std::move(data);
  reply["usage"] = describe_usage(generation.usage());
  call.reply(reply);
}

}  // namespace turing::server::openai
