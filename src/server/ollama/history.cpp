#include "server/ollama/history.hpp"

#include <algorithm>
#include <map>
#include <nlohmann/json.hpp>

#include "base/text.hpp"
#include "server/inline_data.hpp"
#include "server/openai/messages.hpp"

namespace turing::server::ollama {
namespace {

constexpr std::string_view kRoles[] = {"system", "user", "assistant", "tool"};

Json read_call(Fields& call) {
  std::optional<Fields> function = call.object("function");
  if (!function) call.refuse("function", "is required");
  return openai::read_call(call.get<std::string>("id").value_or(""), *function);
}

Json read_message(Fields& message, Images& images) {
  std::string role = lower(message.require<std::string>("role"));
  if (role == "developer") role = "system";
  if (std::ranges::count(kRoles, role) == 0) {
    message.refuse("role",
                   fmt::format("is '{}', but must be system, user, assistant or tool", printable(role)));
  }
  const std::string content = message.get<std::string>("content").value_or("");
  Json converted{{"role", role}, {"content", content_of(content, read_images(message), images)}};
  const auto copy = [&](const char* from, const char* to) {
    const std::string text = message.get<std::string>(from).value_or("");
    if (!text.empty()) converted[to] = text;
  };
  copy("thinking", "reasoning_content");
  copy("tool_name", "name");
  copy("tool_call_id", "tool_call_id");
  for (Fields& call : message.objects("tool_calls")) converted["tool_calls"].push_back(read_call(call));
  return converted;
}

// Most of Ollama's clients keep no ids, but templates join results to calls by them. A result without one
// answers the first open call of its tool, or if it names none, the call in its own place.
void link_results(Json& messages) {
  int calls = 0;
  std::vector<std::string> ids;                  // of the latest calls
  std::multimap<std::string, std::string> open;  // their names, to their ids
  size_t results = 0;
  for (Json& message : messages) {
    if (message.contains("tool_calls")) {
      ids.clear();
      open.clear();
      results = 0;
      for (Json& call : message["tool_calls"]) {
        if (call.value("id", "").empty()) call["id"] = fmt::format("call_{}", calls++);
        ids.push_back(call["id"]);
        open.emplace(call["function"]["name"], ids.back());
      }
    } else if (message["role"] == "tool" && !message.contains("tool_call_id")) {
      const auto [first, end] = open.equal_range(message.value("name", ""));
      if (first != end) {
        message["tool_call_id"] = open.extract(first).mapped();
      } else if (results < ids.size()) {
        message["tool_call_id"] = ids[results];
      }
      ++results;
    }
  }
}

bool is_system(const Json& message) { return message["role"] == "system"; }

// Where the history may start: at a user's message, so that roles still alternate and every result has its
// call. Cuts lie `stride` bytes apart, counted from the beginning, so that one serves a growing conversation
// for several turns, and the prefix cache with it. An image counts as a stride. The last turn is always among
// them.
std::vector<size_t> find_cuts(const Json& messages, size_t stride) {
  std::vector<size_t> cuts;
  size_t bytes = 0;
  size_t last_turn = 0;
  for (size_t i = 0; i < messages.size(); ++i) {
    if (messages[i]["role"] == "user") {
      last_turn = i;
      if (bytes >= stride) {
        cuts.push_back(i);
        bytes = 0;
      }
    }
    if (!is_system(messages[i]))
      bytes += messages[i]["content"].is_array() ? stride : messages[i].dump().size();
  }
  if (cuts.empty() || cuts.back() != last_turn) cuts.push_back(last_turn);
  return cuts;
}

Json kept_from(const Json& messages, size_t cut) {
  Json kept = Json::array();
  for (size_t i = 0; i < messages.size(); ++i) {
    if (i >= cut || is_system(messages[i])) kept.push_back(messages[i]);
  }
  return kept;
}

}  // namespace

Images read_images(Fields& owner) {
  const Json* given = owner.find("images");
  if (given == nullptr) return {};
  if (!given->is_array()) owner.refuse("images", "must be an array of files in base64");
  Images files;
  for (const Json& data : *given)
    attach(read_inline(data, fmt::format("{}[{}]", owner.path_of("images"), files.size())), files);
  return files;
}

Json content_of(std::string_view text, Images files, Images& images) {
  constexpr std::string_view kPlace = "[img]";
  std::vector<std::string_view> before_places;
  for (size_t at = 0;
       before_places.size() < files.size() && (at = text.find(kPlace)) != std::string_view::npos;) {
    before_places.push_back(text.substr(0, at));
    text.remove_prefix(at + kPlace.size());
  }
  Content content(images);
  for (size_t i = before_places.size(); i < files.size(); ++i) content.add_image(std::move(files[i]));
  for (size_t i = 0; i < before_places.size(); ++i) {
    content.add_text(std::string(before_places[i]));
    content.add_image(std::move(files[i]));
  }
  content.add_text(std::string(text));
  return content.json();
}

Json read_messages(Fields& body, Images& images) {
  Json messages = Json::array();
  for (Fields& message : body.objects("messages")) messages.push_back(read_message(message, images));
  link_results(messages);

  // Open WebUI sends this field, and may have put its text into the first message as well.
  const std::string system = body.get<std::string>("system").value_or("");
  if (system.empty() || messages.empty()) return messages;
  if (!is_system(messages[0]) || messages[0]["content"] != system) {
    messages.insert(messages.begin(), Json{{"role", "system"}, {"content", system}});
  }
  return messages;
}

Fitted fit_history(const Json& messages, int context, FunctionRef<Request(const Json& messages)> render) {
  const auto within = [&](const Json& kept, int most) -> std::optional<Request> {
    try {
      if (Request request = render(kept); std::ssize(request.prompt) <= most) return request;
    } catch (const TooLong&) {
      // Its images overflow the model's own context.
    }
    return std::nullopt;
  };
  if (std::optional<Request> whole = within(messages, context)) return {*std::move(whole)};

  // The context never shifts, so the reply is left a quarter. A token has about four bytes, so a cut
  // takes up to another quarter.
  const int room = context - context / 4;
  const std::vector<size_t> cuts = find_cuts(messages, context);
  const auto is_too_early = [&](size_t cut) { return !within(kept_from(messages, cut), room); };
  const Json kept = kept_from(messages, *std::partition_point(cuts.begin(), cuts.end() - 1, is_too_early));
  return {render(kept), messages.size() - kept.size()};
}

}  // namespace turing::server::ollama
