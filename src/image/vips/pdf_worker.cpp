// The program that `PdfReader` starts. It limits itself before it sees a file.
#include <sys/resource.h>
#include <sys/time.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <csignal>
#include <cstdlib>
#include <span>
#include <string>

#include "base/error.hpp"
#include "image/pdf_messages.hpp"
#include "image/vips/vips_decoder.hpp"

namespace turing::image {
namespace {

// Ends the process once its parent has gone.
template <class Byte, class Move>
void transfer(std::span<Byte> bytes, Move move) {
  while (!bytes.empty()) {
    const ssize_t count = move(STDIN_FILENO, bytes.data(), bytes.size());
    if (count <= 0) _exit(EXIT_FAILURE);
    bytes = bytes.subspan(count);
  }
}

template <class Item>
void receive(Item* items, size_t count = 1) {
  transfer(std::as_writable_bytes(std::span(items, count)), read);
}

template <class Item>
void send(const Item* items, size_t count = 1) {
  transfer(std::as_bytes(std::span(items, count)), write);
}

void limit(int resource, rlim_t most) {
  rlimit limits{};
  getrlimit(resource, &limits);
  limits.rlim_cur = std::min(most, limits.rlim_max);
  if (setrlimit(resource, &limits) != 0) _exit(EXIT_FAILURE);
}

void limit_next_work(int64_t milliseconds) {
  const itimerval timer{.it_value = {milliseconds / 1000, milliseconds % 1000 * 1000}};
  if (setitimer(ITIMER_PROF, &timer, nullptr) != 0) _exit(EXIT_FAILURE);
}

// Poppler, GLib and `new` each abort in their own way when an allocation fails.
void explain_abort(int signal) {
  if (errno == ENOMEM) _exit(kPdfOutOfMemory);
  std::signal(signal, SIG_DFL);
  std::raise(signal);
}

void answer(const Source& source, bool wants_pixels) {
  static const VipsDecoder kDecoder(Loaders::kPdf);
  if (wants_pixels) {
    const Bitmap picture = kDecoder.decode(source);
    const PdfAnswer answer{{picture.width, picture.height}};
    send(&answer);
    send(picture.rgb.data(), picture.rgb.size());
  } else {
    const Header header = kDecoder.read_header(source);
    const PdfAnswer answer{header.size, header.pages};
    send(&answer);
  }
}

[[noreturn]] void serve() {
  PdfLimits limits;
  receive(&limits);
  limit(RLIMIT_CORE, 0);
  limit(RLIMIT_CPU, limits.total_seconds);
  for (const int signal : {SIGABRT, SIGTRAP}) std::signal(signal, explain_abort);

  for (std::string file;;) {
    PdfQuestion question{};
    receive(&question);
    if (question.file_bytes != 0) {
      std::string().swap(file);
      // A sanitizer's shadow takes terabytes of addresses.
      if (!TURING_IS_SANITIZED) limit(RLIMIT_AS, limits.bytes + question.file_bytes);
      file.resize(question.file_bytes);
      receive(file.data(), file.size());
    }
    limit_next_work(limits.page_milliseconds);
    try {
      answer({FileFormat::kPdf, file, question.page, question.scale}, question.wants_pixels != 0);
    } catch (const Error& error) {
      const std::string_view text = error.what();
      const PdfAnswer refusal{.error_bytes = static_cast<uint32_t>(text.size())};
      send(&refusal);
      send(text.data(), text.size());
    }
  }
}

}  // namespace
}  // namespace turing::image

int main() { turing::image::serve(); }
