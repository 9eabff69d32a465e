#pragma once

#include <vips/vips.h>

#include <memory>

#include "image/decoder.hpp"

namespace turing::image {

struct Unreference {
  void operator()(void* object) const { g_object_unref(object); }
};

template <class Object>
using Owned = std::unique_ptr<Object, Unreference>;

// Of `FileFormat`'s. libvips calls PDF's untrusted, so only the worker has it.
enum class Loaders { kPictures, kPdf };

// Starts libvips with no cache, no messages, and no other loaders.
void start_libvips(Loaders loaders);

// One use of libvips on one picture. It starts no threads: pixels are made by whoever asks for a region.
class Reading {
 public:
  explicit Reading(const Source& source);
  Reading(const Reading&) = delete;
  ~Reading();

  // Reads only the header. The rows must then be asked for in order.
  Owned<VipsImage> open() const;
  [[noreturn]] void fail_as_damaged() const;

 private:
  Source source_;
  // libvips keeps one text of errors for all threads, which is this reading's only if no other overlapped it.
  bool began_alone_;
  uint64_t number_;
};

}  // namespace turing::image
