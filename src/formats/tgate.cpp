#include "formats/tgate.hpp"

#include <algorithm>
#include <sstream>

#include "base/mapped_file.hpp"
#include "formats/fitted.hpp"
#include "formats/gguf.hpp"
#include "formats/packing.hpp"
#include "formats/readers.hpp"
#include "formats/safetensors.hpp"

namespace turing::tgate {
namespace {

constexpr std::string_view kPoolings[] = {"mean", "first", "last"};  // in the order of `Pooling`
constexpr int kMaxRecordSetting = 1 << 24;
constexpr int kMaxReadoutLayers = 64;
constexpr size_t kMaxTextFiles = 64;  // each holds a descriptor

GenerationSettings read_generation(const Settings& record) {
  GenerationSettings generation = read_sampling(record);
  add_end_tokens(generation, record.integers("eos_token_id"));
  return generation;
}

Readout read_stored_readout(const Settings& record) {
  const auto size = [&](const std::string& key) {
    return record.has(key) ? std::optional(record.integer(key, 1, kMaxRecordSetting)) : std::nullopt;
  };
  const auto* pooling = std::ranges::find(kPoolings, record.text("pooling"));
  if (pooling == std::end(kPoolings)) record.refuse("pooling");
  Readout readout{.pooling = static_cast<Pooling>(pooling - kPoolings),
                  .ranks = record.flag("ranks", false),
                  .normalizes = record.flag("normalizes", false),
                  .max_tokens = size("max_tokens")};
  for (int index = 0; index < record.integer("layer_count", 0, kMaxReadoutLayers); ++index) {
    const std::string at = fmt::format("layers.{}.", index);
    readout.layers.push_back({record.text(at + "module"), size(at + "outputs"),
                              record.flag(at + "bias", true), record.flag(at + "tanh", false)});
  }
  if (readout.ranks && (readout.layers.empty() || readout.layers.back().outputs != 1))
    record.refuse("ranks", "but no last layer gives one number");
  return readout;
}

class Reader : public std::enable_shared_from_this<Reader> {
 public:
  explicit Reader(const std::filesystem::path& path)
      : file_(std::make_shared<const File>(path)), container_(read_safetensors_file(file_)) {}

  CheckpointContents read() {
    check_version();
    CheckpointContents contents{.format = fmt::format("tgate v{}", kVersion),
                                .settings = record("settings"),
                                .generation = read_generation(record("generation"))};
    if (has_field("readout")) contents.readout = read_stored_readout(record("readout"));

    mapping_ = std::make_shared<const MappedFile>(file_);
    for (const auto& [name, entry] : container_.tensors) {
      if (name.starts_with(kHead) && !contents.read_head)
        contents.read_head = [self = shared_from_this()] { return self->head(); };
      if (name.starts_with(kFitted)) continue;
      if (entry.type_name == "U8") check_bytes(entry);
      if (name.starts_with(kWeights)) {
        contents.tensors.emplace(name.substr(kWeights.size()), weights(entry));
      } else if (name.starts_with(kText)) {
        if (contents.text_files.size() == kMaxTextFiles) refuse("has more than {} text files", kMaxTextFiles);
        contents.text_files.emplace(name.substr(kText.size()), text_file(entry));
      } else if (!name.starts_with(kPadding)) {
        refuse("holds {}, which belongs to no section", printable(name));
      }
    }
    if (contents.text_files.contains(kGgufFields))
      contents.gguf_metadata = read_gguf_fields(*contents.text_files.at(kGgufFields));
    for (const auto& [key, value] : container_.metadata) {
      if (!key.starts_with(kFitted) || key.find('/', kFitted.size()) != std::string::npos) continue;
      const std::string kind = key.substr(kFitted.size());
      contents.fitted[kind] = [self = shared_from_this(), kind] { return self->fitted(kind); };
    }
    return contents;
  }

 private:
  template <class... Args>
  [[noreturn]] void refuse(fmt::format_string<Args...> cause, Args&&... args) const {
    fail("{} {}", file_->path().string(), fmt::format(cause, std::forward<Args>(args)...));
  }

  bool has_field(std::string_view key) const { return container_.metadata.contains(key); }

  const std::string& field(const std::string& key) const {
    if (!has_field(key)) refuse("lacks the field {}", printable(key));
    return container_.metadata.at(key);
  }

  Settings record(const std::string& key) const {
    return parse_json_settings(field(key), fmt::format("{}/{}", file_->path().string(), printable(key)));
  }

  void check_version() const {
    if (!has_field("format") || field("format") != "tgate")
      refuse("is a safetensors file, but not a .tgate; for a Hugging Face model, name its folder");
    if (field("version") != std::to_string(kVersion)) {
      refuse("has .tgate version {}, but this Turing reads only up to {}; update Turing",
             printable(field("version")), kVersion);
    }
    if (has_field("requires") && !field("requires").empty())
      refuse("requires {}, which this Turing lacks; update Turing", printable(field("requires")));
  }

  void check_bytes(const StoredTensor& entry) const {
    const bool is_empty = entry.shape == Shape{0};
    if (!is_empty && static_cast<uint64_t>(entry.elements()) > file_->size() - entry.offset)
      refuse("is truncated: it ends before {} does", printable(entry.name));
  }

  [[noreturn]] void refuse_layout(const StoredTensor& entry, std::string_view layout) const {
    refuse("holds {} in the layout {}, which this Turing does not know; update Turing", printable(entry.name),
           printable(layout));
  }

  std::shared_ptr<const File> text_file(const StoredTensor& entry) const {
    if (field(entry.name) != kPlainLayout) refuse_layout(entry, field(entry.name));
    if (entry.type_name != "U8" || entry.shape.size() != 1)
      refuse("holds {} as {} {}, not as bytes", printable(entry.name), entry.type_name,
             format_shape(entry.shape));
    return std::make_shared<const File>(*file_, entry.offset, entry.shape[0], printable(entry.name));
  }

  // Its field is "plain", or "LAYOUT ROWS COLUMNS".
  Tensor weights(const StoredTensor& entry) const {
    if (field(entry.name) == kPlainLayout) return {entry};
    std::istringstream words(field(entry.name));
    std::string layout;
    words >> layout;
    const auto* type = std::ranges::find(kElementTypes, layout,
                                         [](const ElementInfo& known) { return layout_name(known.type); });
    if (type == kElementTypes.end()) refuse_layout(entry, layout);

    int rows = 0, columns = 0;
    words >> rows >> columns;
    const bool is_possible = words && words.eof() && rows > 0 && rows <= kMaxRecordSetting && columns > 0 &&
                             columns <= kMaxRecordSetting && columns % type->block_size == 0;
    if (!is_possible || entry.type_name != "U8" ||
        entry.shape != Shape{static_cast<int64_t>(packed_bytes(type->type, rows, columns))}) {
      refuse("holds {} as {} {}, which cannot be {}", printable(entry.name), entry.type_name,
             format_shape(entry.shape), printable(field(entry.name)));
    }
    if (entry.offset % kPanelAlignment != 0)
      refuse("holds {} at byte {}, not a multiple of {}", printable(entry.name), entry.offset,
             kPanelAlignment);

    Tensor tensor{.stored = entry, .mapping = mapping_};
    tensor.stored.shape = {rows, columns};
    tensor.stored.type = type->type;
    tensor.stored.type_name = type->name;
    return tensor;
  }

  Tensors head() const {
    Tensors tensors;
    for (const auto& [name, entry] : container_.tensors) {
      if (!name.starts_with(kHead)) continue;
      if (entry.type_name == "U8") check_bytes(entry);
      tensors.emplace(name.substr(kHead.size()), weights(entry));
    }
    return tensors;
  }

  Fitted fitted(const std::string& kind) const {
    const std::string key = std::string(kFitted) + kind, folder = key + '/';
    Fitted fitted{fmt::format("the {} of {}", printable(kind), file_->path().string()), record(key)};
    for (const auto& [name, entry] : container_.tensors) {
      if (name.starts_with(folder)) fitted.entries.emplace(name.substr(folder.size()), fitted_entry(entry));
    }
    return fitted;
  }

  Fitted::Entry fitted_entry(const StoredTensor& entry) const {
    if (entry.type_name == "U8") check_bytes(entry);
    if (field(entry.name) != kPlainLayout) return weights(entry).matrix();
    if (entry.type != ElementType::kF32) return read_file(*text_file(entry), file_->size());
    if (entry.shape.size() != 1)
      refuse("holds {} as {}, not as a vector", printable(entry.name), format_shape(entry.shape));
    std::vector<float> floats(entry.shape[0]);
    file_->read(entry.offset, std::as_writable_bytes(std::span(floats)));
    return floats;
  }

  std::shared_ptr<const File> file_;
  Safetensors container_;
  std::shared_ptr<const MappedFile> mapping_;
};

}  // namespace

bool is_tgate(const std::filesystem::path& path) {
  if (lower(path.extension().string()) == kExtension) return true;
  const File file(path);
  std::string opening(sizeof(uint64_t) + kOpening.size(), '\0');
  if (file.size() >= opening.size()) file.read(0, std::as_writable_bytes(std::span(opening)));
  return opening.ends_with(kOpening);
}

CheckpointContents read(const std::filesystem::path& path) { return std::make_shared<Reader>(path)->read(); }

Settings record_of(const GenerationSettings& generation) {
  Settings record("the generation settings");
  for (const auto& [key, value] : {std::pair{"temperature", generation.temperature},
                                   {"top_p", generation.top_p},
                                   {"min_p", generation.min_p},
                                   {"repetition_penalty", generation.repetition_penalty}}) {
    if (value) record.set(key, double{*value});
  }
  if (generation.top_k) record.set("top_k", int64_t{*generation.top_k});
  record.set("eos_token_id",
             std::vector<int64_t>(generation.end_tokens.begin(), generation.end_tokens.end()));
  return record;
}

Settings record_of(const Readout& readout) {
  Settings record("the readout");
  record.set("pooling", std::string(kPoolings[static_cast<int>(readout.pooling)]));
  record.set("ranks", readout.ranks);
  record.set("normalizes", readout.normalizes);
  if (readout.max_tokens) record.set("max_tokens", int64_t{*readout.max_tokens});
  record.set("layer_count", int64_t{std::ssize(readout.layers)});
  for (int index = 0; const Readout::Layer& layer : readout.layers) {
    const std::string at = fmt::format("layers.{}.", index++);
    record.set(at + "module", layer.module);
    if (layer.outputs) record.set(at + "outputs", int64_t{*layer.outputs});
    record.set(at + "bias", layer.bias);
    record.set(at + "tanh", layer.tanh);
  }
  return record;
}

}  // namespace turing::tgate
