#include "image/vips/stream.hpp"

#include <algorithm>
#include <cstdio>

namespace turing::image {
namespace {

struct Cursor {
  Source source;
  uint64_t position = 0;
};

gint64 read_on(VipsSourceCustom*, char* out, gint64 most, Cursor* cursor) {
  const auto& [source, begin] = *cursor;
  if (begin >= source.bytes.size()) return 0;
  const size_t count = source.bytes.copy(out, most, begin);
  for (const auto& [offset, bytes] : source.patches) {
    for (uint64_t at = std::max(offset, begin); at < std::min(offset + bytes.size(), begin + count); ++at)
      out[at - begin] = bytes[at - offset];
  }
  cursor->position += count;
  return static_cast<gint64>(count);
}

gint64 seek(VipsSourceCustom*, gint64 offset, int whence, Cursor* cursor) {
  const uint64_t size = cursor->source.bytes.size();
  const uint64_t position = (whence == SEEK_SET ? 0 : whence == SEEK_CUR ? cursor->position : size) + offset;
  if (position > size) return -1;
  cursor->position = position;
  return static_cast<gint64>(position);
}

}  // namespace

Owned<VipsSource> stream_of(const Source& source) {
  if (source.patches.empty())
    return Owned<VipsSource>(vips_source_new_from_memory(source.bytes.data(), source.bytes.size()));
  Owned<VipsSource> stream(VIPS_SOURCE(vips_source_custom_new()));
  auto* const cursor = new Cursor{source};
  g_object_set_data_full(G_OBJECT(stream.get()), "cursor", cursor,
                         [](void* owned) { delete static_cast<Cursor*>(owned); });
  g_signal_connect(stream.get(), "read", G_CALLBACK(read_on), cursor);
  g_signal_connect(stream.get(), "seek", G_CALLBACK(seek), cursor);
  return stream;
}

}  // namespace turing::image
