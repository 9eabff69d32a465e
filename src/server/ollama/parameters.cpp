#include "server/ollama/parameters.hpp"

#include <algorithm>
#include <charconv>
#include <nlohmann/json.hpp>

#include "base/text.hpp"
#include "server/openai/parameters.hpp"
#include "server/sampling_fields.hpp"

namespace turing::server::ollama {
namespace {

constexpr int kDefaultRepeatWindow = 64;

// In seconds. Go knows the micro sign and the Greek letter.
constexpr std::pair<std::string_view, double> kUnits[] = {{"ns", 1e-9},      {"us", 1e-6}, {"\u00b5s", 1e-6},
                                                          {"\u03bcs", 1e-6}, {"ms", 1e-3}, {"s", 1},
                                                          {"m", 60},         {"h", 3600}};

// A lone number is seconds.
std::optional<double> parse_duration(std::string_view text) {
  constexpr std::string_view kNumeral = "0123456789.";
  const double sign = text.starts_with('-') ? -1 : 1;
  if (text.starts_with('-') || text.starts_with('+')) text.remove_prefix(1);
  const bool has_units = text.find_first_not_of(kNumeral) != std::string_view::npos;
  double seconds = 0;
  do {
    const std::string_view numeral = text.substr(0, text.find_first_not_of(kNumeral));
    text.remove_prefix(numeral.size());
    const std::string_view unit = text.substr(0, text.find_first_of(kNumeral));
    text.remove_prefix(unit.size());

    double count = 0;
    const auto [end, error] = std::from_chars(numeral.begin(), numeral.end(), count);
    const auto* known =
        std::ranges::find(kUnits, has_units ? unit : "s", [](auto entry) { return entry.first; });
    if (error != std::errc() || end != numeral.end() || known == std::end(kUnits)) return std::nullopt;
    seconds += count * known->second;
  } while (!text.empty());
  return sign * seconds;
}

void read_length(Fields& fields, Request& request) {
  if (const auto most = fields.get<int>("num_predict")) request.max_tokens = *most >= 0 ? most : std::nullopt;
}

void read_logprobs(Fields& body, Request& request) {
  const int likeliest = openai::read_alternatives(body, "top_logprobs").value_or(0);
  if (body.get<bool>("logprobs").value_or(false)) request.logprobs = likeliest;
  if (likeliest > 0 && !request.logprobs) body.refuse("top_logprobs", "needs logprobs to be true");
}

}  // namespace

std::string read_model_name(Fields& body) {
  for (const char* field : {"model", "name"}) {
    if (std::string name = body.get<std::string>(field).value_or(""); !name.empty()) return name;
  }
  body.refuse("model", "is required");
}

std::optional<KeepAlive> read_keep_alive(Fields& body) {
  const Json* value = body.find("keep_alive");
  if (value == nullptr) return std::nullopt;
  if (value->is_number()) return KeepAlive(value->get<double>());
  const std::optional<double> seconds =
      value->is_string() ? parse_duration(value->get_ref<const std::string&>()) : std::nullopt;
  if (!seconds) body.refuse("keep_alive", "must be a number of seconds, or a duration such as \"1h30m\"");
  return KeepAlive(*seconds);
}

int read_context(Fields& body, const ServedModel& model) {
  std::optional<Fields> options = body.object("options");
  const int asked = options ? options->get<int>("num_ctx").value_or(0) : 0;
  return std::min(asked > 0 ? asked : model.prompter().preset().context.value_or(INT32_MAX), model.context());
}

void read_options(Fields& body, Request& request) {
  read_logprobs(body, request);
  read_length(body, request);  // where Open WebUI puts it
  std::optional<Fields> options = body.object("options");
  if (!options) return;
  std::optional<int>& window = request.sampling.repetition_window;
  if (options->find("repeat_penalty") != nullptr && !window) window = kDefaultRepeatWindow;
  read_sampling(*options, request);

  read_length(*options, request);
  options->ignore({"num_ctx"});  // see `read_context`

  // These place a model, or tune a shift of the context, which never happens here, or Ollama ignores them
  // too.
  options->ignore({"draft_num_predict", "embedding_only", "f16_kv", "logits_all", "low_vram", "main_gpu",
                   "num_batch", "num_gpu", "num_keep", "num_thread", "numa", "penalize_newline", "use_mlock",
                   "use_mmap", "vocab_only"});
  options->refuse_unread();
}

void require_fit(const Request& request, int context) {
  const int64_t tokens = std::ssize(request.prompt);
  if (tokens <= context) return;
  throw TooLong(fmt::format("the input length exceeds the context length: {} tokens, where num_ctx is {}",
                            tokens, context),
                tokens, context);
}

TimedLease::TimedLease(Call& call, std::optional<Task> task, std::optional<KeepAlive> keep_alive)
    : model_(call.lease(read_model_name(call.body()), task, keep_alive)) {}

void TimedLease::add_durations(Json& reply) const {
  reply["total_duration"] = nanoseconds(Clock::now() - start_);
  reply["load_duration"] = nanoseconds(loaded_ - start_);
}

}  // namespace turing::server::ollama
