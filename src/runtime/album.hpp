#pragma once

#include <map>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "engine/request.hpp"
#include "image/document.hpp"
#include "image/processor.hpp"
#include "runtime/quota.hpp"
#include "text/chat/illustrated.hpp"
#include "text/tokenizer/tokenizer.hpp"

namespace turing {

// The pictures of one request. Their headers settle every token, so nothing is decoded for a prompt that is
// then refused.
class Album {
 public:
  // Borrows all four. `processor` is null for a model of text alone, and `obstacle` may say why it is one.
  Album(const image::Processor* processor, std::string_view obstacle, const Tokenizer& tokenizer,
        std::span<const ImageFile> files, int context)
      : processor_(processor), obstacle_(obstacle), tokenizer_(tokenizer), files_(files), context_(context) {}

  IllustratedText render(const ChatTemplate& layout, const Conversation& conversation);
  // A raw prompt, with a marker for each file.
  IllustratedText mark(std::string_view text);
  // Sets the request's prompt and tiles. `encode_opening` is for the text before the first tile.
  void fill(Request& request, const IllustratedText& text,
            FunctionRef<std::vector<Token>(const MarkedText&)> encode_opening) const;

  std::vector<std::shared_ptr<const Tile>> tiles_of(size_t file);

 private:
  struct Picture {
    std::string name;
    image::Page page;
    image::Layout layout;
  };

  // Counts one more showing of the file against the limits.
  void show(size_t file);
  void count(const Picture& picture);
  Token filler() const;
  // Of these pictures, one after another.
  std::vector<std::shared_ptr<const Tile>> cut(std::span<const int> pictures) const;

  const image::Processor* processor_;
  std::string_view obstacle_;
  const Tokenizer& tokenizer_;
  std::span<const ImageFile> files_;
  int context_;
  std::optional<Quota::Claim> pdf_claim_;  // outlasts the reader's worker
  image::PdfReader pdf_reader_;
  std::vector<Picture> pictures_;
  std::map<size_t, std::vector<int>> pictures_of_;  // by file
  int shown_ = 0;
  int64_t tokens_ = 0;
  int64_t pixels_ = 0;
};

}  // namespace turing
