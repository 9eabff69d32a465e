#pragma once

#include <span>
#include <string>
#include <string_view>
#include <variant>

#include "base/error.hpp"
#include "engine/request.hpp"
#include "runtime/boundaries.hpp"
#include "runtime/preset.hpp"
#include "text/chat/chat_template.hpp"
#include "text/reply/demands.hpp"
#include "text/tokenizer/tokenizer.hpp"

namespace turing {

namespace binding {
class Binder;
}

namespace image {
class Processor;
}

// For a program that has yet to load its model: throws `UnmetDemand` as any `Prompter` would.
void validate(const Format& format);
// Likewise, throws what any would on the file's header.
void validate(const ImageFile& file);

// Makes requests, with the model's own defaults, out of text and images. Any thread may use it while another
// steps the engine.
class Prompter {
 public:
  // `context` is the length that `embed` and `rank` truncate to, and that images must fit. `processor` is
  // null for a model of text alone. Only one with recurrent state has a use for the boundaries of chats.
  Prompter(TextAssets text, Request defaults, int context, Preset preset = {},
           std::shared_ptr<const image::Processor> processor = nullptr, bool finds_boundaries = false);

  const Tokenizer& tokenizer() const { return *text_.tokenizer; }
  // Without a prompt.
  const Request& defaults() const { return defaults_; }
  const Preset& preset() const { return preset_; }
  // Its source; empty when the model has none.
  const std::string& chat_template() const { return text_.chat_template; }
  // Whether the model is made for chat. `chat` still fails if its template cannot be used.
  bool can_chat() const { return !text_.chat_template.empty() || !preset_.chat_obstacle.empty(); }
  bool can_infill() const { return text_.infill.has_value(); }
  bool reads_images() const { return processor_ != nullptr; }
  // What stands for an image in a raw prompt; empty for a model of text alone.
  std::string_view image_marker() const;
  // Whether a reply in a chat may open with reasoning.
  bool reasons() const;

  // With images, the next three throw `TooLong` before they decode any that the context cannot hold, and
  // `Overloaded` while the process holds too many.

  // What the encoder sees of a picture, or of each page of a document in turn.
  std::vector<std::shared_ptr<const Tile>> tiles_of(const ImageFile& file) const;
  // Asks the model to continue `text`, which holds `image_marker` once for each image.
  Request complete(std::string_view text, std::span<const ImageFile> images = {}) const;
  // Asks for the assistant's next message, or for the rest of the last. This and `bind` throw `UnmetDemand`.
  Request chat(const Conversation& conversation, const Demands& demands = {}) const;
  // Binds all of the reply to a request that is no chat.
  void bind(Request& request, const Format& format) const;

  // In what follows, the spellings of control tokens stay text.

  // Asks for the text between two others.
  Request infill(std::string_view prefix, std::string_view suffix) const;
  // Without `truncate`, a text that is too long stays whole, for the engine to refuse.
  Request embed(std::string_view text, bool truncate) const;
  // Truncation takes from the end of whichever text is longer.
  Request rank(std::string_view query, std::string_view document, bool truncate) const;

 private:
  struct Chat {
    ChatTemplate layout;
    std::shared_ptr<const ReplySyntax> spelled;
    BoundaryFinder boundaries;
  };
  // Parsed, or the reason why it cannot be: a model with a broken template can still complete text.
  using Parsed = std::variant<Chat, Error>;

  Parsed parse(const std::string& source, bool finds_boundaries) const;
  std::vector<Token> encode_chat(const MarkedText& prompt) const;

  TextAssets text_;
  Request defaults_;
  int context_;
  Preset preset_;
  Parsed template_;
  Parsed tool_template_;
  std::shared_ptr<binding::Binder> binder_;
  std::shared_ptr<const image::Processor> processor_;
};

}  // namespace turing
