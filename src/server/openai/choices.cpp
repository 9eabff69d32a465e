#include "server/openai/choices.hpp"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "server/generation.hpp"
#include "server/openai/parameters.hpp"

namespace turing::server::openai {
namespace {

constexpr int kMaxChoices = 128;
constexpr size_t kMaxCopiedBytes = 256 << 20;
constexpr size_t kBytesPerBias = 48;

// Successive seeds make the choices differ, and still repeat.
std::vector<Request> multiply(const std::vector<Request>& prompts, int count) {
  std::vector<Request> requests;
  for (const Request& prompt : prompts) check_copies(prompt, count == 1 ? 1 : prompts.size() * count);
  for (const Request& prompt : prompts) {
    for (int choice = 0; choice < count; ++choice) {
      std::optional<uint64_t>& seed = requests.emplace_back(prompt).sampling.seed;
      if (seed) *seed += choice;
    }
  }
  return requests;
}

// Returns whether a stream has something to send.
bool extend(ChoicePiece& piece, const Event& event, const std::vector<Token>& end_tokens) {
  if (const auto* scored = event.as<Scored>()) {
    piece.prompt.push_back(*scored);
    return false;
  }
  if (const auto* sampled = event.as<Sampled>()) {
    piece.text += sampled->text;
    if (sampled->score && std::ranges::count(end_tokens, sampled->token) == 0) {
      piece.reply.push_back({sampled->token, *sampled->score, {}});
    }
    return piece.is_first || !piece.text.empty();
  }
  piece.finish_reason = was_cut_short(std::get<Finished>(event.what)) ? "length" : "stop";
  return true;
}

// A prompt counts once, however many choices it has.
void count_usage(Usage& total, const Usage& choice, bool counts_prompt) {
  total.reply_tokens += choice.reply_tokens;
  if (!counts_prompt) return;
  total.prompt_tokens += choice.prompt_tokens;
  total.cached_tokens += choice.cached_tokens;
}

Json describe_usage(const Usage& usage) {
  return {{"prompt_tokens", usage.prompt_tokens},
          {"completion_tokens", usage.reply_tokens},
          {"total_tokens", usage.prompt_tokens + usage.reply_tokens},
          {"prompt_tokens_details", {{"cached_tokens", usage.cached_tokens}}}};
}

}  // namespace

ChoiceOptions::ChoiceOptions(Fields& body)
    : count(read_within(body, "n", 1, kMaxChoices).value_or(1)),
      is_streamed(body.get<bool>("stream").value_or(false)) {
  if (body.get<int>("best_of").value_or(count) != count)
    body.refuse("best_of", "is not supported, except equal to n");
  if (auto options = body.object("stream_options")) options->read("include_usage", streams_usage);
}

void check_copies(const Request& request, size_t copies) {
  size_t bytes = (request.prompt.size() + request.end_tokens.size()) * sizeof(Token) +
                 request.sampling.logit_bias.size() * kBytesPerBias;
  for (const std::string& stop : request.stop) bytes += sizeof(std::string) + stop.size();
  if (bytes * copies > kMaxCopiedBytes) {
    fail(
        "{} choices, each with its prompt, logit_bias, stop and stop_token_ids, are over the limit of {} MiB",
        copies, kMaxCopiedBytes >> 20);
  }
}

void answer_with_choices(Call& call, const Lease& model, const std::vector<Request>& prompts,
                         const ChoiceOptions& options, const ChoiceFormat& format) {
  const std::vector<Token> end_tokens = prompts.front().end_tokens;
  std::vector<ChoicePiece> pieces(prompts.size() * options.count);
  Generation generation(call, model, multiply(prompts, options.count));

  Json body = {{"id", fmt::format("{}{}", format.id_prefix, call.id())},
               {"object", options.is_streamed ? format.chunk_object : format.whole_object},
               {"created", unix_time()},
               {"model", model->name()},
               {"choices", Json::array()}};
  if (options.streams_usage) body["usage"] = nullptr;

  Usage usage;
  while (const std::optional<Event> event = generation.next()) {
    ChoicePiece& piece = pieces[event->request];
    piece.index = static_cast<int>(event->request);
    if (const auto* finished = event->as<Finished>())
      count_usage(usage, finished->usage, piece.index % options.count == 0);
    if (!extend(piece, *event, end_tokens) || !options.is_streamed) continue;
    for (Json& choice : format.describe(piece)) {
      body["choices"] = Json::array({std::move(choice)});
      call.send(body);
    }
    piece = {.is_first = false};
  }

  body["choices"].clear();
  body["usage"] = describe_usage(usage);
  if (options.is_streamed) {
    if (options.streams_usage) call.send(body);
    return call.send_data("[DONE]");
  }
  for (ChoicePiece& piece : pieces)
    body["choices"].push_back(std::move(format.describe(std::exchange(piece, {})).front()));
  call.reply(body);
}

}  // namespace turing::server::openai
