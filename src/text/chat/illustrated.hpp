#pragma once

#include <string_view>
#include <vector>

#include "base/function_ref.hpp"
#include "text/chat/chat_template.hpp"

namespace turing {

// A prompt, and the stretches of it that pictures replace.
struct IllustratedText {
  struct Place {
    size_t begin;
    size_t end;
    int picture;
  };

  MarkedText prompt;
  std::vector<Place> places;  // ascending
};

// The caller's numbers for the pictures in one of `Conversation::images`.
using PicturesOf = FunctionRef<std::vector<int>(size_t file)>;

// The entries of `Conversation::images` that the messages show, once for each time.
std::vector<size_t> files_shown(const Conversation& conversation);

// Gives the template an image part for each picture, for it to write `marker`. Where it would not, the
// picture takes its place in the message's text. Fails if the template leaves that out too.
IllustratedText render_illustrated(const ChatTemplate& layout, const Conversation& conversation,
                                   std::string_view marker, PicturesOf pictures_of);

// Where `marker` stands outside the quoted ranges.
std::vector<size_t> find_unquoted(const MarkedText& prompt, std::string_view marker);
void append_slice(MarkedText& to, const MarkedText& from, size_t begin, size_t end);

}  // namespace turing
