#include <cstdint>
#include <cstdio>

#include "base/text.hpp"
#include "fuzz/fuzz.hpp"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  try {
    turing::fuzz::consume({reinterpret_cast<const char*>(data), size});
  } catch (const turing::Error& error) {
    const std::string_view message = error.what();
    const bool is_one_line = message.find('\n') == std::string_view::npos && turing::is_utf8(message);
    if (!is_one_line) std::fputs(error.what(), stderr);
    turing::invariant(is_one_line, "a refusal is one line of UTF-8");
  }
  return 0;
}
