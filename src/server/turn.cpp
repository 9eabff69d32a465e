#include "server/turn.hpp"

#include <future>
#include <nlohmann/json.hpp>
#include <thread>

#include "server/content.hpp"
#include "server/disclosure.hpp"

namespace turing::server {

Request prompt_for(Call& call, const Turn& turn, const Prompter& prompter) {
  const Json& messages = turn.messages;
  const bool is_begun = !messages.empty() && messages.back()["role"] == "assistant";
  if (is_begun && messages.back().contains("tool_calls")) {
    throw Problem(400, "messages ends with a tool call, but needs its result after it", "", "messages");
  }
  // Chat programs append an empty message to fill. Templates write that otherwise than a new turn.
  const bool is_empty =
      is_begun && is_blank(messages.back()["content"]) && !messages.back().contains("reasoning_content");
  const Json earlier = is_empty ? Json(messages.begin(), messages.end() - 1) : Json();

  const Conversation conversation{.messages = is_empty ? earlier : messages,
                                  .tools = turn.tools,
                                  .continue_final_message = is_begun && !is_empty,
                                  .images = turn.images};
  return prompt_with_images(call, turn.images, prompter,
                            [&] { return prompter.chat(conversation, turn.demands); });
}

Request prompt_with_images(Call& call, std::span<const ImageFile> images, const Prompter& prompter,
                           FunctionRef<Request()> make) {
  if (!images.empty() && !prompter.reads_images()) {
    const std::string& field = images.front().name;
    const std::string why = without_folders(prompter.preset().image_obstacle);
    throw Problem(400,
                  fmt::format("{} holds an image or a PDF, but {} does not read images{}{}", field,
                              call.summary.model, why.empty() ? "" : ": ", why),
                  "", field);
  }
  if (images.empty() || !call.is_streamed()) return make();

  const Signal done;
  std::packaged_task<Request()> task(make);
  std::future<Request> request = task.get_future();
  const std::jthread worker([&] {
    task();
    done.raise();
  });
  while (!done.is_raised()) call.await(&done);
  return request.get();
}

void check_schema_name(Fields& tool, std::string_view own) {
  if (tool.find(own) != nullptr) return;
  for (const char* other : {"parameters", "input_schema", "inputSchema"}) {
    if (tool.find(other) != nullptr) tool.refuse(other, fmt::format("is called {} in this API", own));
  }
}

}  // namespace turing::server
