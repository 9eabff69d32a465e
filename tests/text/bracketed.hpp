#pragma once

#include <string>

#include "text/marked_text.hpp"

namespace turing {

// The text with «guillemets» around what is quoted.
inline std::string bracketed(const MarkedText& marked) {
  std::string shown;
  size_t copied = 0;
  for (const MarkedText::Range range : marked.quoted) {
    shown.append(marked.text, copied, range.begin - copied).append("«");
    shown.append(marked.text, range.begin, range.end - range.begin).append("»");
    copied = range.end;
  }
  return shown.append(marked.text, copied);
}

}  // namespace turing
