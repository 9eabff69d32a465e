#include "cli/terminal.hpp"

#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <chrono>
#include <cstdio>
#include <cstring>

#include "base/error.hpp"
#include "memory/budget.hpp"

namespace turing::cli {
namespace {

bool status_is_shown = false;

// C0 controls and DEL become their pictures (U+241B for escape), and C1 controls U+FFFD.
std::string disarm(std::string_view text) {
  std::string safe;
  for (const unsigned char byte : text) {
    if (byte == '\r') continue;
    if (byte >= 0x80 && byte < 0xa0 && safe.ends_with('\xc2')) {
      safe.replace(safe.size() - 1, 1, "\uFFFD");
    } else if ((byte < 0x20 && byte != '\n' && byte != '\t') || byte == 0x7f) {
      safe += {'\xe2', '\x90', static_cast<char>(byte == 0x7f ? 0xa1 : 0x80 + byte)};
    } else {
      safe += static_cast<char>(byte);
    }
  }
  return safe;
}

std::string one_line(std::string_view text) {
  std::string line = disarm(text);
  std::replace(line.begin(), line.end(), '\n', ' ');
  return line;
}

void erase_status() {
  if (status_is_shown) std::fputs("\r\x1b[K", stderr);
  status_is_shown = false;
}

}  // namespace

void print(std::string_view text) {
  static const bool to_terminal = isatty(STDOUT_FILENO) != 0;
  erase_status();
  const std::string bytes = to_terminal ? disarm(text) : std::string(text);
  if (std::fwrite(bytes.data(), 1, bytes.size(), stdout) < bytes.size() || std::fflush(stdout) != 0) {
    fail("cannot write the output: {}", std::strerror(errno));
  }
}

void print_field(std::string_view name, std::string_view value) {
  print(fmt::format("{:<21}{}\n", name, one_line(value)));
}

void print_aside(std::string_view text) {
  static const bool to_terminal = isatty(STDERR_FILENO) != 0;
  erase_status();
  // Each piece ends its own dimming, since Ctrl-C may end the process before the next.
  const std::string bytes = to_terminal ? fmt::format("\x1b[2m{}\x1b[22m", disarm(text)) : std::string(text);
  std::fwrite(bytes.data(), 1, bytes.size(), stderr);
}

void tell(std::string_view message) {
  erase_status();
  std::fputs(fmt::format("turing: {}\n", one_line(message)).c_str(), stderr);
}

void show_status(std::string_view status) {
  if (isatty(STDERR_FILENO) == 0) return;
  // With wrapping turned off, a narrow window cuts the line short instead of scrolling.
  std::fputs(fmt::format("\r\x1b[?7l{}\x1b[K\x1b[?7h", one_line(status)).c_str(), stderr);
  status_is_shown = true;
}

hub::OnProgress download_progress() {
  using Clock = std::chrono::steady_clock;
  return [file = std::string(), next_update = Clock::time_point()](const hub::Progress& progress) mutable {
    const std::string size = format_bytes(static_cast<int64_t>(progress.total));
    if (file != progress.file && isatty(STDERR_FILENO) == 0)
      tell(fmt::format("downloading {} ({})", progress.file, size));
    file = progress.file;
    if (progress.done >= progress.total) return erase_status();
    if (Clock::now() < next_update) return;
    next_update = Clock::now() + std::chrono::milliseconds(100);
    show_status(fmt::format("{:3}% of {}  {}", 100 * progress.done / progress.total, size, file));
  };
}

}  // namespace turing::cli
