// Every marker looks the same, and both we and templates move messages. So a conversation is first rendered
// with a numbered tag as text in each picture's place, which tells their order.
#include "text/chat/illustrated.hpp"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <random>

#include "base/error.hpp"
#include "base/text.hpp"
#include "text/chat/content.hpp"

namespace turing {
namespace {

bool is_image(const Json& part) { return text_of(part, "type") == "image"; }

bool has_images(const Json& message) {
  const Json& content = member(message, "content");
  return content.is_array() && std::any_of(content.begin(), content.end(), is_image);
}

size_t file_of(const Json& part, const Conversation& conversation) {
  const Json& index = member(part, "image");
  if (!index.is_number_integer() || index.get<uint64_t>() >= conversation.images.size())
    fail("an image part must hold the index of one of the conversation's {} images",
         conversation.images.size());
  return index.get<size_t>();
}

// The first quoted range that ends after `offset`.
auto quoted_from(const MarkedText& text, size_t offset) {
  return std::ranges::upper_bound(text.quoted, offset, {}, &MarkedText::Range::end);
}

// Whose messages keep their image parts.
enum class Parts : uint8_t { kEveryones, kUsers, kNobodys };

class Renderer {
 public:
  Renderer(const ChatTemplate& layout, const Conversation& conversation, PicturesOf pictures_of)
      : layout_(layout), conversation_(conversation), pictures_of_(pictures_of) {
    std::random_device random;  // so that no message can hold a tag
    stem_ = fmt::format("{:010}{:010}", random(), random());
  }

  // Its places are the tags', and hold the numbers of showings, not of pictures.
  IllustratedText render(Parts parts) {
    showings_.clear();
    Json messages = conversation_.messages;
    for (Json& message : messages) {
      if (!has_images(message)) continue;
      const bool keeps = parts == Parts::kEveryones || (parts == Parts::kUsers && role_of(message) == "user");
      message["content"] = keeps ? with_pages(message["content"]) : with_tags(message["content"]);
    }
    IllustratedText text{layout_.render({.messages = messages,
                                         .tools = conversation_.tools,
                                         .variables = conversation_.variables,
                                         .add_generation_prompt = conversation_.add_generation_prompt,
                                         .continue_final_message = conversation_.continue_final_message,
                                         .instruction = conversation_.instruction})};
    const std::string_view shown = text.prompt.text;
    for (size_t at = 0; (at = shown.find(stem_, at)) != std::string::npos; at += stem_.size()) {
      const auto showing = std::ranges::find(showings_, shown.substr(at, tag(0).size()), &Showing::tag);
      if (showing != showings_.end())
        text.places.push_back({at, at + showing->tag.size(), static_cast<int>(showing - showings_.begin())});
    }
    return text;
  }

  IllustratedText render_as_text() {
    IllustratedText text = render(Parts::kNobodys);
    for (int number = 0; number < std::ssize(showings_); ++number) {
      if (std::ranges::count(text.places, number, &IllustratedText::Place::picture) > 0) continue;
      fail("{}: the model's chat template leaves out the message that holds it",
           printable(conversation_.images[showings_[number].file].name));
    }
    for (IllustratedText::Place& place : text.places) place.picture = showings_[place.picture].picture;
    return text;
  }

 private:
  struct Showing {
    std::string tag;
    size_t file;
    int picture;
  };

  // Digits, which no filter changes.
  std::string tag(size_t number) const { return fmt::format("{}{:06}", stem_, number); }

  Json with_pages(const Json& content) const {
    Json parts = Json::array();
    for (const Json& part : content)
      parts.insert(parts.end(), is_image(part) ? pictures_of_(file_of(part, conversation_)).size() : 1, part);
    return parts;
  }

  Json with_tags(const Json& content) {
    std::string text;
    for (const Json& part : content) {
      if (!is_image(part)) {
        text += text_of(part, "text");
        continue;
      }
      const size_t file = file_of(part, conversation_);
      for (const int picture : pictures_of_(file))
        text += showings_.emplace_back(Showing{tag(showings_.size()), file, picture}).tag;
    }
    return text;
  }

  const ChatTemplate& layout_;
  const Conversation& conversation_;
  PicturesOf pictures_of_;
  std::string stem_;
  std::vector<Showing> showings_;  // those with tags, in the last rendering
};

}  // namespace

std::vector<size_t> files_shown(const Conversation& conversation) {
  std::vector<size_t> files;
  for (const Json& message : conversation.messages) {
    if (!has_images(message)) continue;
    for (const Json& part : message["content"]) {
      if (is_image(part)) files.push_back(file_of(part, conversation));
    }
  }
  return files;
}

IllustratedText render_illustrated(const ChatTemplate& layout, const Conversation& conversation,
                                   std::string_view marker, PicturesOf pictures_of) {
  Renderer renderer(layout, conversation, pictures_of);
  IllustratedText as_text = renderer.render_as_text();
  for (const Parts parts : {Parts::kEveryones, Parts::kUsers}) {
    IllustratedText text;
    try {
      text = renderer.render(parts);
    } catch (const Error&) {
      continue;  // the template takes only strings there
    }
    for (const size_t at : find_unquoted(text.prompt, marker))
      text.places.push_back({at, at + marker.size()});
    if (text.places.size() != as_text.places.size()) continue;
    std::ranges::sort(text.places, {}, &IllustratedText::Place::begin);
    for (size_t i = 0; i < text.places.size(); ++i) text.places[i].picture = as_text.places[i].picture;
    return text;
  }
  return as_text;
}

std::vector<size_t> find_unquoted(const MarkedText& prompt, std::string_view marker) {
  std::vector<size_t> offsets;
  for (size_t at = 0; (at = prompt.text.find(marker, at)) != std::string::npos; at += marker.size()) {
    const auto quoted = quoted_from(prompt, at);
    if (quoted == prompt.quoted.end() || quoted->begin >= at + marker.size()) offsets.push_back(at);
  }
  return offsets;
}

void append_slice(MarkedText& to, const MarkedText& from, size_t begin, size_t end) {
  if (begin == end) return;
  const size_t start = to.text.size();
  to.text.append(from.text, begin, end - begin);
  for (auto quoted = quoted_from(from, begin); quoted != from.quoted.end() && quoted->begin < end; ++quoted)
    to.quoted.push_back(
        {start + std::max(quoted->begin, begin) - begin, start + std::min(quoted->end, end) - begin});
}

}  // namespace turing
