#pragma once

#include <histedit.h>

#include <memory>
#include <optional>
#include <string>

namespace turing::cli {

// Reads UTF-8 lines from the terminal, with editing and history. While it lives, Ctrl-C does not end
// the process.
class LineEditor {
 public:
  LineEditor();
  ~LineEditor();

  // What was typed or pasted up to Enter, which may be several lines, without blanks at its end. Absent
  // after Ctrl-D. Ctrl-C drops what was typed, and gives an empty line.
  std::optional<std::string> read();

  // Whether Ctrl-C was pressed since the last line was read.
  static bool interrupted();

 private:
  std::unique_ptr<History, void (*)(History*)> history_;
  std::unique_ptr<EditLine, void (*)(EditLine*)> editor_;
};

}  // namespace turing::cli
