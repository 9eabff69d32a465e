#pragma once

#include <optional>

#include "base/child_process.hpp"
#include "image/decoder.hpp"
#include "image/pdf_messages.hpp"

namespace turing::image {

// Reads one request's PDFs in a worker process, because a page is a program that may never end. The worker
// starts at the first question, and files are borrowed for as long as this lives.
class PdfReader {
 public:
  explicit PdfReader(PdfLimits limits = {}) : limits_(limits) {}

  Header read_header(const Source& source);
  // `size` is from the header.
  Bitmap draw(const Source& source, Size size);

 private:
  void start();
  PdfAnswer ask(const Source& source, bool wants_pixels);
  void require(ChildProcess::Transfer transfer);
  void require_sense(bool makes_sense);

  PdfLimits limits_;
  std::optional<ChildProcess> worker_;
  std::string_view file_;            // which the worker holds
  ChildProcess::Deadline deadline_;  // of the present question
};

}  // namespace turing::image
