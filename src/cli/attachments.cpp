#include "cli/attachments.hpp"

#include <wordexp.h>

#include <array>
#include <cerrno>
#include <cstdio>
#include <cstring>
#include <filesystem>
#include <memory>

#include "base/error.hpp"
#include "runtime/prompter.hpp"

namespace turing::cli {
namespace {

constexpr size_t kMaxFileBytes = 512'000'000;

ImageFile read_image(const std::string& path) {
  const std::unique_ptr<std::FILE, int (*)(std::FILE*)> stream(std::fopen(path.c_str(), "rb"), std::fclose);
  if (!stream) {
    const bool is_url = path.find("://") != std::string::npos;
    fail("cannot open {}: {}", path, is_url ? "it is a URL; download it first" : std::strerror(errno));
  }
  ImageFile file{path};
  std::array<char, 1 << 16> piece{};
  while (const size_t count = std::fread(piece.data(), 1, piece.size(), stream.get())) {
    if (file.bytes.size() + count > kMaxFileBytes)
      fail("{} has more than {} bytes, which is the limit", path, kMaxFileBytes);
    file.bytes.append(piece.data(), count);
  }
  if (std::ferror(stream.get()) != 0) fail("cannot read {}: {}", path, std::strerror(errno));
  validate(file);
  return file;
}

}  // namespace

std::vector<ImageFile> read_images(const std::vector<std::string>& paths) {
  std::vector<ImageFile> files;
  files.reserve(paths.size());
  for (const std::string& path : paths) files.push_back(read_image(path));
  return files;
}

std::vector<std::string> paths_in(const std::string& line) {
  std::error_code unreadable;
  wordexp_t words{};
  if (std::filesystem::exists(line, unreadable) || wordexp(line.c_str(), &words, WRDE_NOCMD) != 0)
    return {line};
  const std::unique_ptr<wordexp_t, decltype(&wordfree)> owner(&words, wordfree);
  return {words.we_wordv, words.we_wordv + words.we_wordc};
}

void require_vision(const ModelInfo& info, const Preset& preset) {
  const std::string& why = preset.image_obstacle;
  if (!info.vision) fail("the model does not read images{}{}", why.empty() ? "" : ": ", why);
}

}  // namespace turing::cli
