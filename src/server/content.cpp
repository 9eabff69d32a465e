#include "server/content.hpp"

#include <nlohmann/json.hpp>

#include "server/problem.hpp"

namespace turing::server {

size_t attach(ImageFile file, Images& images) {
  if (images.size() >= kMaxImages) {
    throw Problem(400, fmt::format("{} is past the limit of {} images in a request", file.name, kMaxImages),
                  "", file.name);
  }
  images.push_back(std::move(file));
  return images.size() - 1;
}

void Content::add_text(std::string text) {
  if (auto* earlier = empty() ? nullptr : std::get_if<std::string>(&parts_.back())) {
    earlier->append("\n").append(text);
  } else {
    parts_.emplace_back(std::move(text));
  }
}

Json Content::json() const {
  if (empty()) return "";
  if (const auto* only = std::get_if<std::string>(&parts_.front()); only != nullptr && parts_.size() == 1)
    return *only;
  Json parts = Json::array();
  for (const auto& part : parts_) {
    if (const auto* index = std::get_if<size_t>(&part)) {
      parts.push_back({{"type", "image"}, {"image", *index}});
    } else if (const auto& text = std::get<std::string>(part); !text.empty()) {
      parts.push_back({{"type", "text"}, {"text", text}});
    }
  }
  return parts;
}

bool is_blank(const Json& content) {
  return content.is_string() && content.get_ref<const std::string&>().empty();
}

}  // namespace turing::server
