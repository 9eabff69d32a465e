#include <nlohmann/json.hpp>

#include "base/unit_length.hpp"
#include "server/generation.hpp"
#include "server/ollama/handlers.hpp"
#include "server/ollama/parameters.hpp"
#include "server/openai/framing.hpp"

namespace turing::server::ollama {
namespace {

// Call it after reading a route's own fields. Of the options, only `num_ctx` can change a vector.
TimedLease lease_embedder(Call& call) {
  Fields& body = call.body();
  const std::optional<KeepAlive> keep_alive = read_keep_alive(body);
  body.ignore({"model", "options"});
  body.refuse_unread();
  return {call, Task::kEmbed, keep_alive};
}

}  // namespace

void embed(Call& call) {
  Fields& body = call.body();
  std::vector<std::string> texts = body.list<std::string>("input");
  // A lone empty string only loads the model.
  if (texts.size() == 1 && texts[0].empty() && body.find("input")->is_string()) texts.clear();
  if (std::ssize(texts) > kMaxSubmission) {
    body.refuse("input", fmt::format("has {} texts; the limit is {}", texts.size(), kMaxSubmission));
  }
  const bool may_truncate = body.get<bool>("truncate").value_or(true);
  const int dimensions = body.get<int>("dimensions").value_or(0);
  const TimedLease lease = lease_embedder(call);
  const ServedModel& model = *lease.model();
  if (dimensions < 0 || dimensions > model.info().output_width) {
    body.refuse("dimensions", fmt::format("must be from 1 to {} for this model", model.info().output_width));
  }

  const int context = read_context(body, model);
  std::vector<Request> requests;
  std::vector<size_t> truncated;
  for (const std::string& text : texts) {
    Request request = model.prompter().embed(text, false);
    if (may_truncate && std::ssize(request.prompt) > context) {
      openai::cut_text(request.prompt, context, model.prompter());
      truncated.push_back(requests.size());
    }
    require_fit(request, context);
    requests.push_back(std::move(request));
  }

  Vectors vectors = compute_vectors(call, lease.model(), std::move(requests));
  for (std::vector<float>& row : vectors.rows) {
    if (dimensions > 0) row.resize(dimensions);
    normalize(row);
  }
  Json reply{{"model", read_model_name(body)}, {"embeddings", vectors.rows}};
  lease.add_durations(reply);
  reply["prompt_eval_count"] = vectors.prompt_tokens;
  if (!truncated.empty()) reply["truncated_inputs"] = truncated;
  call.reply(reply);
}

// The older route, which neither truncates nor normalises.
void embed_one(Call& call) {
  const std::string text = call.body().get<std::string>("prompt").value_or("");
  const TimedLease lease = lease_embedder(call);
  if (text.empty()) return call.reply({{"embedding", Json::array()}});
  Request request = lease.model()->prompter().embed(text, false);
  require_fit(request, read_context(call.body(), *lease.model()));
  call.reply({{"embedding", compute_vectors(call, lease.model(), {std::move(request)}).rows.front()}});
}

}  // namespace turing::server::ollama
