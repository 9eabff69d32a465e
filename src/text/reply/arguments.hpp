#pragma once

#include <memory>
#include <string>

#include "text/reply/form.hpp"

namespace turing {

class Scanner;

// Turns the arguments of one call into the JSON text of an object, as they arrive.
class ArgumentReader {
 public:
  virtual ~ArgumentReader() = default;

  // Appends to `json`. Returns whether the arguments have ended.
  virtual bool read(Scanner& scanner, std::string& json) = 0;
  // Appends what makes the object whole, wherever reading stopped.
  virtual void close(std::string& json) = 0;
};

// It borrows what `form` points to. `tool` is an index into its tools.
std::unique_ptr<ArgumentReader> argument_reader(const ReplyForm& form, int tool);

}  // namespace turing
