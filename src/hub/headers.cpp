#include "hub/headers.hpp"

#include <cerrno>
#include <cstdlib>
#include <cstring>
#include <fstream>

#include "formats/eagle3.hpp"
#include "formats/gguf.hpp"
#include "hub/gguf_files.hpp"
#include "hub/hub.hpp"
#include "hub/snapshot.hpp"
#include "hub/spelling.hpp"
#include "models/model.hpp"

namespace turing::hub {
namespace {

namespace fs = std::filesystem;

// Enough for the header of a file that holds no vocabulary.
constexpr uint64_t kOpeningBytes = 256 << 10;
// Four times the header of a GGUF file with the largest of vocabularies.
constexpr uint64_t kMostHeaderBytes = 64 << 20;

class TemporaryFolder {
 public:
  explicit TemporaryFolder(const fs::path& parent) : path_(parent / "turing-headers-XXXXXX") {
    if (mkdtemp(path_.data()) == nullptr) fail("cannot create {}: {}", path_, std::strerror(errno));
  }
  TemporaryFolder(const TemporaryFolder&) = delete;
  TemporaryFolder& operator=(const TemporaryFolder&) = delete;
  ~TemporaryFolder() {
    std::error_code ignored;
    fs::remove_all(path_, ignored);
  }

  const std::string& path() const { return path_; }

 private:
  std::string path_;
};

// Takes the bytes from `begin` to `end`, also from a server that sends the whole file.
class Stretch final : public Receiver {
 public:
  struct Complete : std::exception {};

  Stretch(uint64_t begin, uint64_t end) : begin_(begin), end_(end), position_(begin) {}

  uint64_t size() const override { return position_; }
  uint64_t end() const override { return end_; }
  void clear() override {
    position_ = 0;
    bytes.clear();
  }
  void append(std::string_view piece) override {
    const uint64_t start = std::exchange(position_, position_ + piece.size());
    const auto offset_of = [&](uint64_t at) { return std::clamp(at, start, position_) - start; };
    bytes += piece.substr(offset_of(begin_), offset_of(end_) - offset_of(begin_));
    if (position_ > end_) throw Complete();
  }

  std::string bytes;

 private:
  uint64_t begin_;
  uint64_t end_;
  uint64_t position_;
};

// A repository's files at their full sizes, with holes wherever nothing has been fetched.
class SparseCopy {
 public:
  SparseCopy(Remote& remote, const Listing& listing, const fs::path& scratch)
      : remote_(remote), folder_(scratch), snapshot_{folder_.path(), listing, true} {}

  const Snapshot& snapshot() const { return snapshot_; }

  void add(const Paths& paths) {
    for (const std::string& path : paths) {
      fs::create_directories((snapshot_.folder / path).parent_path());
      std::ofstream(snapshot_.folder / path).close();
      fs::resize_file(snapshot_.folder / path, size_of(path));
      if (path.ends_with(".safetensors"))
        fetch_safetensors_header(path);
      else if (path != "tokenizer.json")
        fetch(path, 0, is_gguf(path) ? kOpeningBytes : kMaxDocumentBytes);
    }
    if (paths.empty() || !is_gguf(paths.front())) return;
    expect_known_architecture(snapshot_.folder / paths.front(), paths.front());
    complete_gguf(paths.front());
  }

  std::string without_folder(std::string message) const {
    for (size_t at = 0; (at = message.find(folder_.path() + "/")) != std::string::npos;)
      message.erase(at, folder_.path().size() + 1);
    return message;
  }

 private:
  static bool is_gguf(const std::string& path) { return upper(path).ends_with(".GGUF"); }

  uint64_t size_of(const std::string& path) const { return snapshot_.listing.at(path).size; }

  std::string fetch(const std::string& path, uint64_t begin, uint64_t end) {
    end = std::min(end, size_of(path));
    if (begin >= end) return "";
    Stretch stretch(begin, end);
    try {
      remote_.download(path, stretch);
    } catch (const Stretch::Complete&) {
      // The rest of the answer is not wanted.
    }
    if (stretch.bytes.size() != end - begin) throw NoAccess("the hub sent too little of {}", path);
    std::fstream file(snapshot_.folder / path, std::ios::in | std::ios::out | std::ios::binary);
    if (!(file.seekp(static_cast<std::streamoff>(begin)) << stretch.bytes << std::flush))
      throw NoAccess("cannot write in {}: {}", folder_.path(), std::strerror(errno));
    return std::move(stretch.bytes);
  }

  void fetch_safetensors_header(const std::string& path) {
    const std::string opening = fetch(path, 0, kOpeningBytes);
    uint64_t length = 0;
    std::memcpy(&length, opening.data(), std::min(opening.size(), sizeof length));
    if (length <= kMaxDocumentBytes) fetch(path, opening.size(), sizeof length + length);
  }

  // Nothing if the header may go on past the `held` bytes.
  std::optional<Gguf> try_gguf(const std::string& path, uint64_t held) const {
    const fs::path file = snapshot_.folder / path;
    if (held >= std::min(size_of(path), kMostHeaderBytes)) return read_gguf(file);
    try {
      Gguf gguf = read_gguf(file);
      for (const auto& [name, tensor] : gguf.tensors)
        if (tensor.file->path() == file && tensor.offset <= held) return gguf;
    } catch (const Error&) {
      // Zeros in the place of its end.
    }
    return std::nullopt;
  }

  // A GGUF header does not state its length. Some settings are kept as tensors.
  void complete_gguf(const std::string& first_part) {
    std::optional<Gguf> gguf;
    for (uint64_t held = kOpeningBytes; !(gguf = try_gguf(first_part, held)); held *= 2)
      fetch(first_part, held, 2 * held);
    for (const auto& [name, tensor] : gguf->tensors) {
      if (!name.starts_with("rope_") || !tensor.is_readable()) continue;
      fetch(tensor.file->path().lexically_relative(snapshot_.folder), tensor.offset,
            tensor.offset + std::min<uint64_t>(tensor.bytes(), kOpeningBytes));
    }
  }

  Remote& remote_;
  TemporaryFolder folder_;
  Snapshot snapshot_;
};

}  // namespace

std::unique_ptr<Checkpoint> read_headers(Remote& remote, const Listing& listing, const ModelName& name,
                                         const fs::path& scratch, std::string_view quant,
                                         std::string_view projector) {
  SparseCopy copy(remote, listing, scratch);
  try {
    const Selection selection =
        select_files(copy.snapshot(), name, [&](const Paths& paths) { copy.add(paths); });
    std::unique_ptr<Checkpoint> checkpoint = open(selection.entry, quant, projector);
    if (checkpoint->settings().text("model_type") != eagle3::kModelType) describe_model(*checkpoint);
    return checkpoint;
  } catch (const NoAccess&) {
    throw;
  } catch (const Error& error) {
    throw Error(copy.without_folder(error.what()));
  }
}

}  // namespace turing::hub
