#include <nlohmann/json.hpp>

#include "base/unit_length.hpp"
#include "server/base64.hpp"
#include "server/generation.hpp"
#include "server/openai/framing.hpp"
#include "server/openai/handlers.hpp"
#include "server/openai/parameters.hpp"

namespace turing::server::openai {
namespace {

Request ask_embedding(const Fields& body, TextOrTokens input, const ServedModel& model, bool truncates) {
  if (const auto* text = std::get_if<std::string>(&input)) return model.prompter().embed(*text, truncates);
  Request request;
  request.prompt = std::get<std::vector<Token>>(std::move(input));
  if (!is_framed(request.prompt, model.prompter())) {
    body.refuse("input",
                "holds ids without the tokens that this model puts around a text, so they are probably "
                "another tokenizer's; send text (in LangChain, check_embedding_ctx_length=False)");
  }
  if (truncates) cut_text(request.prompt, model.context(), model.prompter());
  return request;
}

}  // namespace

void create_embeddings(Call& call) {
  Fields& body = call.body();
  const std::string format = body.get<std::string>("encoding_format").value_or("float");
  if (format != "float" && format != "base64") body.refuse("encoding_format", "must be float or base64");
  const Lease model = lease_model(call, Task::kEmbed);
  const ModelInfo& info = model->info();
  const int dimensions = read_within(body, "dimensions", 1, info.output_width).value_or(info.output_width);
  const bool normalizes = body.get<bool>("normalize").value_or(info.normalizes);
  const bool truncates = read_truncation(body, *model);
  std::vector<TextOrTokens> inputs = read_prompts(body, "input", info.vocabulary);
  body.allow_only("add_special_tokens", "true");
  ignore_labels(body);
  body.refuse_unread();

  std::vector<Request> requests;
  requests.reserve(inputs.size());
  for (TextOrTokens& input : inputs)
    requests.push_back(ask_embedding(body, std::move(input), *model, truncates));
  Vectors vectors = compute_vectors(call, model, std::move(requests));

  Json data = Json::array();
  for (std::vector<float>& row : vectors.rows) {
    row.resize(dimensions);
    if (normalizes) normalize(row);
    data.push_back({{"object", "embedding"},
                    {"index", data.size()},
                    {"embedding", format == "float" ? Json(row) : Json(to_base64(row))}});
  }
  call.reply(
      {{"object", "list"},
       {"data", std::move(data)},
       {"model", call.summary.model},
       {"usage", {{"prompt_tokens", vectors.prompt_tokens}, {"total_tokens", vectors.prompt_tokens}}}});
}

}  // namespace turing::server::openai
