#pragma once

#include <string>
#include <variant>
#include <vector>

#include "base/image_file.hpp"
#include "base/json.hpp"

namespace turing::server {

// All of a request's, which its messages name by index.
using Images = std::vector<ImageFile>;

inline constexpr size_t kMaxImages = 1000;  // as many as the prompter takes, so that a flood is refused early

// Returns its index.
size_t attach(ImageFile file, Images& images);

// Builds a message's content as chat templates read it: one string, or with an image, a list of parts.
class Content {
 public:
  explicit Content(Images& images) : images_(images) {}

  // A newline joins it to a text before it.
  void add_text(std::string text);
  void add_image(ImageFile file) { parts_.emplace_back(attach(std::move(file), images_)); }

  bool empty() const { return parts_.empty(); }
  Json json() const;

 private:
  Images& images_;
  std::vector<std::variant<std::string, size_t>> parts_;
};

// Of what `Content::json` gave.
bool is_blank(const Json& content);

}  // namespace turing::server
