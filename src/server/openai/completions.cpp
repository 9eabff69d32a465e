#include <algorithm>
#include <nlohmann/json.hpp>

#include "server/cluster/rendering.hpp"
#include "server/openai/choices.hpp"
#include "server/openai/formats.hpp"
#include "server/openai/handlers.hpp"
#include "server/openai/history_tokens.hpp"
#include "server/openai/parameters.hpp"
#include "server/openai/spelling.hpp"

namespace turing::server::openai {
namespace {

constexpr int kDefaultMaxTokens = 16;
constexpr size_t kMaxCopiedBiases = 1 << 17;
constexpr std::string_view kBytesPrefix = "bytes:";

struct Completions {
  std::vector<TextOrTokens> prompts;
  std::vector<Request> requests;  // [prompts]
  bool echoes = false;
};

// What a request says about each of its prompts.
struct PromptOptions {
  std::string suffix;
  bool is_framed;
};

Request ask_completion(const Fields& body, const TextOrTokens& prompt, const PromptOptions& options,
                       const Prompter& prompter) {
  const auto* text = std::get_if<std::string>(&prompt);
  if (!options.suffix.empty()) {
    if (!prompter.can_infill()) body.refuse("suffix", "needs a model with fill-in-the-middle tokens");
    if (text == nullptr) body.refuse("suffix", "needs a prompt that is text");
    if (!options.is_framed) body.refuse("suffix", "needs add_special_tokens");
    return prompter.infill(*text, options.suffix);
  }
  if (text != nullptr && options.is_framed) return prompter.complete(*text);
  Request request = prompter.defaults();
  request.prompt =
      text != nullptr ? prompter.tokenizer().encode({*text, {}}) : std::get<std::vector<Token>>(prompt);
  return request;
}

Completions read_completions(Fields& body, const ServedModel& model, int choices) {
  const int vocabulary = model.info().vocabulary;
  Completions completions{.prompts = read_prompts(body, "prompt", vocabulary, choices)};
  const PromptOptions options{body.get<std::string>("suffix").value_or(""),
                              body.get<bool>("add_special_tokens").value_or(true)};
  body.read("echo", completions.echoes);
  if (completions.echoes && !options.suffix.empty()) body.refuse("suffix", "cannot be combined with echo");

  Request request = ask_completion(body, completions.prompts.front(), options, model.prompter());
  if (completions.prompts.size() > 1) body.allow_only("history_token_ids", "null");
  keep_history_tokens(body, request, model.prompter().tokenizer());
  request.max_tokens = request.max_tokens.value_or(kDefaultMaxTokens);
  read_generation_settings(body, request);
  read_max_tokens(body, "max_completion_tokens", request);  // llm-d's sidecar sets it on every route
  request.logprobs = read_alternatives(body, "logprobs");
  request.score_prompt = completions.echoes && request.logprobs;
  const AskedFormat asked = read_format(body);
  body.refuse_unread();
  model.prompter().bind(request, asked.format);

  // Each prompt gets a copy of the settings, so their size is checked first.
  validate_settings(request, vocabulary);
  const size_t count = completions.prompts.size();
  if (request.sampling.logit_bias.size() * (count - 1) > kMaxCopiedBiases) {
    body.refuse("logit_bias", fmt::format("is limited to {} entries for {} prompts",
                                          kMaxCopiedBiases / (count - 1), count));
  }
  for (const TextOrTokens& prompt : completions.prompts) {
    if (!completions.requests.empty())
      request.prompt = ask_completion(body, prompt, options, model.prompter()).prompt;
    validate_prompt(request, vocabulary, model.context());
    completions.requests.push_back(request);
  }
  return completions;
}

int count_characters(std::string_view text) {
  return static_cast<int>(std::ranges::count_if(text, [](char byte) { return (byte & 0xC0) != 0x80; }));
}

// Words one choice, piece by piece.
class ChoiceWriter {
 public:
  // `echoed` is null unless the choice opens with its prompt.
  ChoiceWriter(const Tokenizer& tokenizer, const Request& request, const TextOrTokens* echoed)
      : tokenizer_(tokenizer), request_(request), echoed_(echoed), detokenizer_(tokenizer) {}

  Json describe(const ChoicePiece& piece) {
    Json logprobs = {{"tokens", Json::array()},
                     {"token_logprobs", Json::array()},
                     {"top_logprobs", Json::array()},
                     {"text_offset", Json::array()}};
    std::string text;
    if (piece.is_first && echoed_ != nullptr) {
      const auto* given = std::get_if<std::string>(echoed_);
      text = given != nullptr ? *given : spell(tokenizer_, request_.prompt);
      if (request_.score_prompt) add_prompt(logprobs, text, piece.prompt);
    }
    for (const Scored& one : piece.reply) {
      add(logprobs, one.token, &one.score);
      offset_ += count_characters(detokenizer_.push(one.token));
    }
    return {{"index", piece.index},
            {"text", text + piece.parts.text},
            {"logprobs", request_.logprobs ? std::move(logprobs) : Json()},
            {"finish_reason", piece.finish_reason != nullptr ? Json(piece.finish_reason) : Json()}};
  }

 private:
  // Nothing predicts the first token, so it has no score.
  void add_prompt(Json& logprobs, std::string_view text, const std::vector<Scored>& scores) {
    const int length = count_characters(text);
    Speller speller(tokenizer_);
    for (size_t position = 0; position <= scores.size(); ++position) {
      const Token token = request_.prompt[position];
      add(logprobs, token, position > 0 ? &scores[position - 1].score : nullptr);
      const std::string spelled = speller.push(token);
      if (tokenizer_.is_control(token) && !text.starts_with(spelled)) continue;  // the tokenizer added it
      const std::string_view covered = text.substr(0, spelled.size());
      offset_ += count_characters(covered);
      text.remove_prefix(covered.size());
    }
    offset_ = length;
  }

  void add(Json& logprobs, Token token, const TokenScore* score) const {
    const std::string name = token_name(tokenizer_, token, kBytesPrefix);
    Json likeliest;
    if (score != nullptr) {
      for (const auto& [other, logprob] : score->likeliest) {
        likeliest.emplace(token_name(tokenizer_, other, kBytesPrefix), shown_logprob(logprob));
      }
      likeliest.emplace(name, shown_logprob(score->logprob));
    }
    logprobs["tokens"].push_back(name);
    logprobs["token_logprobs"].push_back(score != nullptr ? Json(shown_logprob(score->logprob)) : Json());
    logprobs["top_logprobs"].push_back(std::move(likeliest));
    logprobs["text_offset"].push_back(offset_);
  }

  const Tokenizer& tokenizer_;
  const Request& request_;
  const TextOrTokens* echoed_;
  Detokenizer detokenizer_;  // runs ahead of the choice's text, which withholds what may become a stop string
  int offset_ = 0;           // in characters
};

}  // namespace

void create_completion(Call& call) {
  const ChoiceOptions options(call.body());
  if (options.is_streamed) call.stream(Framing::kServerSentEvents);
  const Lease model = lease_model(call, Task::kGenerate);
  const Completions completions = read_completions(call.body(), *model, options.count);

  std::vector<ChoiceWriter> writers;
  for (size_t index = 0; index < completions.prompts.size() * options.count; ++index) {
    const size_t prompt = index / options.count;
    writers.emplace_back(model->prompter().tokenizer(), completions.requests[prompt],
                         completions.echoes ? &completions.prompts[prompt] : nullptr);
  }
  const auto describe = [&](const ChoicePiece& piece) {
    std::vector<Json> choices;
    choices.push_back(writers[piece.index].describe(piece));
    return choices;
  };
  answer_with_choices(call, model, completions.requests, options,
                      {"cmpl-", "text_completion", "text_completion", false, describe});
}

void render_completion(Call& call) {
  const ChoiceOptions options(call.body());
  const Lease model = lease_model(call, Task::kGenerate);
  Json rendered = Json::array();
  for (const Request& request : read_completions(call.body(), *model, options.count).requests) {
    rendered.push_back(cluster::describe_rendering(request, nullptr));
  }
  call.reply(rendered);
}

}  // namespace turing::server::openai
