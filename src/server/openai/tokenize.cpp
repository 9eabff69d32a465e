#include <nlohmann/json.hpp>

#include "base/text.hpp"
#include "server/openai/handlers.hpp"
#include "server/openai/messages.hpp"
#include "server/openai/parameters.hpp"
#include "server/openai/spelling.hpp"

// Both routes take vLLM's form and llama-server's, which differ in their fields' names.
namespace turing::server::openai {
namespace {

// A token that is shown with its text takes a hundred times the memory of its bytes in the request.
constexpr size_t kMaxPieces = 1 << 20;

bool read_wish_for_pieces(Fields& body, std::string_view name, const std::vector<Token>& tokens) {
  const bool is_wanted = body.get<bool>(name).value_or(false);
  if (is_wanted && tokens.size() > kMaxPieces) {
    body.refuse(name, fmt::format("is limited to {} tokens, but the text has {}", kMaxPieces, tokens.size()));
  }
  return is_wanted;
}

std::vector<Token> encode(const Tokenizer& tokenizer, const std::string& text, bool is_framed) {
  return is_framed ? tokenizer.encode_prompt(text) : tokenizer.encode({text, {}});
}

Json tokenize_for_vllm(Call& call, const ServedModel& model) {
  Fields& body = call.body();
  const Tokenizer& tokenizer = model.prompter().tokenizer();
  const std::vector<Token> tokens = body.find("messages") != nullptr
                                        ? read_conversation(call, model.prompter()).prompt
                                        : encode(tokenizer, body.require<std::string>("prompt"),
                                                 body.get<bool>("add_special_tokens").value_or(true));
  Json names;
  if (read_wish_for_pieces(body, "return_token_strs", tokens)) {
    names = Json::array();
    for (const Token token : tokens) names.push_back(token_name(tokenizer, token));
  }
  return {{"count", tokens.size()},
          {"max_model_len", model.context()},
          {"tokens", tokens},
          {"token_strs", std::move(names)}};
}

Json tokenize_for_llama_server(Fields& body, const Tokenizer& tokenizer) {
  const auto text = body.require<std::string>("content");
  const bool is_framed = body.get<bool>("add_special").value_or(false);
  const bool is_quoted = !body.get<bool>("parse_special").value_or(true) && !text.empty();
  if (is_quoted && is_framed) body.refuse("parse_special", "cannot be false when add_special is true");
  const std::vector<Token> tokens =
      is_quoted ? tokenizer.encode({text, {{0, text.size()}}}) : encode(tokenizer, text, is_framed);
  if (!read_wish_for_pieces(body, "with_pieces", tokens)) return {{"tokens", tokens}};

  Json pieces = Json::array();
  for (const Token token : tokens) {
    const std::string_view bytes = tokenizer.bytes(token);
    pieces.push_back(
        {{"id", token}, {"piece", is_utf8(bytes) ? Json(bytes) : token_bytes(tokenizer, token)}});
  }
  return {{"tokens", std::move(pieces)}};
}

}  // namespace

void tokenize(Call& call) {
  Fields& body = call.body();
  const Lease model = lease_model(call, std::nullopt);
  const Json reply = body.find("content") != nullptr
                         ? tokenize_for_llama_server(body, model->prompter().tokenizer())
                         : tokenize_for_vllm(call, *model);
  ignore_labels(body);
  body.refuse_unread();
  call.reply(reply);
}

void detokenize(Call& call) {
  Fields& body = call.body();
  const Json* ids = body.find("tokens");
  if (ids == nullptr) body.refuse("tokens", "is required");
  if (ids->size() > kMaxPieces)
    body.refuse("tokens", fmt::format("has {} entries, but the limit is {}", ids->size(), kMaxPieces));
  const Lease model = lease_model(call, std::nullopt);
  ignore_labels(body);
  body.refuse_unread();
  const std::string text =
      spell(model->prompter().tokenizer(), to_tokens(*ids, "tokens", model->info().vocabulary));
  call.reply({{"prompt", text}, {"content", text}});
}

}  // namespace turing::server::openai
