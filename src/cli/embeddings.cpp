#include "cli/embeddings.hpp"

#include <fmt/ranges.h>

#include <bit>

#include "base/arithmetic.hpp"
#include "base/error.hpp"
#include "base/text.hpp"
#include "cli/terminal.hpp"

namespace turing::cli {
namespace {

static_assert(std::endian::native == std::endian::little);

constexpr size_t kAlignment = 64;

// `magic`, the length of `text` as a `Length`, and `text`, which spaces and a newline pad.
template <class Length>
std::string framed(std::string magic, std::string text) {
  const size_t before = magic.size() + sizeof(Length);
  text.resize(round_up(before + text.size() + 1, kAlignment) - before, ' ');
  text.back() = '\n';
  const auto length = static_cast<Length>(text.size());
  return magic.append(reinterpret_cast<const char*>(&length), sizeof length) + text;
}

std::string numpy_header(const Embeddings& embeddings) {
  return framed<uint16_t>({"\x93NUMPY\1\0", 8},
                          fmt::format("{{'descr': '<f4', 'fortran_order': False, 'shape': ({}, {})}}",
                                      embeddings.offsets.back(), embeddings.width));
}

std::string safetensors_header(const Embeddings& embeddings) {
  const size_t middle = std::span(embeddings.offsets).size_bytes();
  return framed<uint64_t>(
      "", fmt::format(R"({{"offsets":{{"dtype":"I64","shape":[{0}],"data_offsets":[0,{1}]}},)"
                      R"("embeddings":{{"dtype":"F32","shape":[{2},{3}],"data_offsets":[{1},{4}]}}}})",
                      embeddings.offsets.size(), middle, embeddings.offsets.back(), embeddings.width,
                      middle + std::span(embeddings.values).size_bytes()));
}

}  // namespace

ArrayFormat array_format_of(const std::filesystem::path& path) {
  const std::string ending = lower(path.extension().string());
  if (ending == ".npy") return ArrayFormat::kNumpy;
  if (ending == ".safetensors") return ArrayFormat::kSafetensors;
  fail("cannot tell the format of {}: it must end in .npy or .safetensors", path.string());
}

void write(const Embeddings& embeddings, ArrayFormat format, AtomicFile& file) {
  uint64_t written = 0;
  const auto append = [&](const auto& items) {
    const auto bytes = std::as_bytes(std::span(items));
    file.write(std::exchange(written, written + bytes.size()), bytes);
  };
  append(format == ArrayFormat::kNumpy ? numpy_header(embeddings) : safetensors_header(embeddings));
  if (format == ArrayFormat::kSafetensors) append(embeddings.offsets);
  append(embeddings.values);
  file.commit();
}

void print_json(const Embeddings& embeddings) {
  print(fmt::format(R"({{"offsets": [{}], "embeddings": [)", fmt::join(embeddings.offsets, ", ")));
  for (int64_t row = 0; row < embeddings.offsets.back(); ++row) {
    const auto values = std::span(embeddings.values).subspan(row * embeddings.width, embeddings.width);
    print(fmt::format("{}\n[{}]", row > 0 ? "," : "", fmt::join(values, ", ")));
  }
  print("]}\n");
}

}  // namespace turing::cli
