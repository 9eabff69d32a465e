#include "text/chat/content.hpp"

#include <nlohmann/json.hpp>

#include "base/error.hpp"
#include "text/jinja/unicode.hpp"

namespace turing {
namespace {

bool shows(RenderMessages render, const Json& messages, std::string_view text) {
  return sample_prompt(render, messages).text.find(text) != std::string::npos;
}

std::string& last_text(Json& content) {
  if (content.is_string()) return content.get_ref<std::string&>();
  for (auto part = content.rbegin(); content.is_array() && part != content.rend(); ++part) {
    if (part->contains("text") && (*part)["text"].is_string()) return (*part)["text"].get_ref<std::string&>();
  }
  fail("the last message has no text to continue");
}

std::string_view without_trailing_space(std::string_view text) {
  return text.substr(0, text.size() - jinja::trailing_space(text));
}

void cut(MarkedText& prompt, size_t size) {
  prompt.text.resize(size);
  std::erase_if(prompt.quoted, [&](MarkedText::Range range) { return range.begin >= size; });
  if (!prompt.quoted.empty()) prompt.quoted.back().end = std::min(prompt.quoted.back().end, size);
}

}  // namespace

const Json& member(const Json& object, std::string_view key) {
  static const Json kNone;
  const auto found = object.find(key);
  return found == object.end() ? kNone : *found;
}

std::string_view text_of(const Json& object, std::string_view key) {
  const Json& text = member(object, key);
  return text.is_string() ? std::string_view(text.get_ref<const std::string&>()) : "";
}

// Templates disagree on what it is called.
const Json& reasoning_of(const Json& message) {
  for (const char* name : {"reasoning_content", "thinking"}) {
    if (!member(message, name).is_null()) return member(message, name);
  }
  return member(message, "reasoning");
}

Json as_parts(Json content) {
  if (content.is_string()) return Json::array({{{"type", "text"}, {"text", std::move(content)}}});
  if (content.is_null()) return Json::array();
  if (!content.is_array()) fail("a message's content must be a string or a list of parts");
  return content;
}

void append_content(Json& content, Json more, std::string_view separator) {
  if (content.is_null()) {
    content = std::move(more);
  } else if (content.is_string() && more.is_string()) {
    content.get_ref<std::string&>().append(separator).append(more.get_ref<const std::string&>());
  } else if (!more.is_null()) {
    content = as_parts(std::move(content));
    if (!separator.empty()) content.push_back({{"type", "text"}, {"text", separator}});
    for (Json& part : as_parts(std::move(more))) content.push_back(std::move(part));
  }
}

void prepend_content(Json& content, Json more) {
  content.swap(more);
  append_content(content, std::move(more));
}

MarkedText sample_prompt(RenderMessages render, const Json& messages) {
  try {
    return render(messages);
  } catch (const Error&) {
    return {};
  }
}

std::set<std::string, std::less<>> roles_that_need_parts(RenderMessages render) {
  std::set<std::string, std::less<>> roles;
  // Gives the message in the form that works, for the next sample to build on.
  const auto learn = [&](const std::string& role, Json messages, bool comes_first) {
    const std::string text = fmt::format("Sample from the {}.", role);
    Json& message = *messages.insert(comes_first ? messages.begin() : messages.end(),
                                     Json{{"role", role}, {"content", text}});
    if (shows(render, messages, text)) return messages;
    message["content"] = as_parts(text);
    if (shows(render, messages, text)) roles.insert(role);
    return messages;
  };
  const Json question = learn("user", Json::array(), true);
  learn("system", question, true);
  learn("assistant", question, false);
  if (roles.contains("user")) roles.insert("tool");
  if (roles.contains("system")) roles.insert("developer");
  return roles;
}

// A mark after the text shows where it ends. The mark's own last space shows whether the template trims.
MarkedText render_unfinished(Json messages, RenderMessages render) {
  constexpr std::string_view kMark = "THE_REPLY_GOES_ON_HERE ";
  last_text(messages.back()["content"]) += kMark;
  MarkedText prompt = render(messages);
  const size_t end = prompt.text.rfind(without_trailing_space(kMark));
  if (end == std::string::npos)
    fail("the chat template does not show the last message, so it cannot be continued");
  const std::string_view text = prompt.text;
  cut(prompt, text.substr(end).starts_with(kMark) ? end : without_trailing_space(text.substr(0, end)).size());
  return prompt;
}

}  // namespace turing
