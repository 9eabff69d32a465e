#include "convert/tgate_writer.hpp"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <set>
#include <variant>

#include "base/arithmetic.hpp"
#include "base/json.hpp"
#include "base/thread_pool.hpp"
#include "formats/gguf_writer.hpp"
#include "formats/packing.hpp"
#include "formats/tgate.hpp"
#include "models/heads/head.hpp"

namespace turing {
namespace {

constexpr uint64_t kMaxTextBytes = 256 << 20;
constexpr size_t kHugePage = 2 << 20;
constexpr size_t kBatchBytes = 8 << 20;

struct Entry {
  std::string name;
  std::string layout;
  Fitted::Entry contents;

  uint64_t bytes() const {
    if (const auto* floats = std::get_if<std::vector<float>>(&contents))
      return floats->size() * sizeof(float);
    if (const auto* text = std::get_if<std::string>(&contents)) return text->size();
    const auto& matrix = std::get<MatrixSource>(contents);
    return packed_bytes(matrix.type, matrix.rows, matrix.columns);
  }
};

std::string layout_of(const MatrixSource& matrix) {
  return fmt::format("{} {} {}", layout_name(matrix.type), matrix.rows, matrix.columns);
}

// Either the matrices, or the rest.
void add_fitted(const Conversion& conversion, bool matrices, std::vector<Entry>& entries) {
  if (conversion.fitted == nullptr) return;
  for (const auto& [kind, fitted] : *conversion.fitted) {
    for (const auto& [name, contents] : fitted.entries) {
      const auto* matrix = std::get_if<MatrixSource>(&contents);
      if ((matrix != nullptr) != matrices) continue;
      entries.push_back({fmt::format("{}{}/{}", tgate::kFitted, kind, name),
                         matrices ? layout_of(*matrix) : std::string(tgate::kPlainLayout), contents});
    }
  }
}

void add_text_files(const Conversion& conversion, std::vector<Entry>& entries) {
  const auto add = [&](const std::string& name, std::string bytes) {
    entries.push_back({std::string(tgate::kText) + name, std::string(tgate::kPlainLayout), std::move(bytes)});
  };
  NamedFiles files = conversion.checkpoint.text_files();
  if (const Metadata* fields = conversion.checkpoint.gguf_metadata(); files.empty() && fields != nullptr) {
    add(tgate::kGgufFields, format_gguf_fields(*fields));
  } else if (files.empty()) {
    files = open_text_files(conversion.source);
  }
  files.insert(conversion.modelfile.begin(), conversion.modelfile.end());
  for (const auto& [name, file] : files) add(name, read_file(*file, kMaxTextBytes));
}

// The tensors of a model, or of its head.
struct Section {
  std::string name;
  const Checkpoint& checkpoint;
  std::vector<MatrixUse> matrices;
};

void add_vectors(const Section& section, std::vector<Entry>& entries) {
  for (const auto& [name, tensor] : section.checkpoint.tensors()) {
    if (tensor.shape().size() == 1)
      entries.push_back({section.name + name, std::string(tgate::kPlainLayout), tensor.floats()});
  }
}

void add_matrices(const Section& section, std::vector<Entry>& entries) {
  std::set<std::string_view> listed;
  for (const MatrixUse& use : section.matrices) {
    if (!listed.insert(use.tensor).second) continue;  // another part of a fused matrix
    const Tensor& tensor = section.checkpoint.tensors().at(use.tensor);
    MatrixSource matrix =
        convert(tensor.matrix(), use.type, printable(tensor.stored.name), tensor.importance);
    entries.push_back({section.name + use.tensor, layout_of(matrix), std::move(matrix)});
  }
}

// What is read at once comes first, and then the matrices in the order of their use.
std::vector<Entry> list_entries(const Conversion& conversion, const ModelInfo& info) {
  const Checkpoint& checkpoint = conversion.checkpoint;
  std::vector<Section> sections{{std::string(tgate::kWeights), checkpoint, info.matrices}};
  std::optional<Checkpoint> head;
  if (checkpoint.has_multi_token_head() && head_obstacle(checkpoint, info).empty()) {
    head = checkpoint.multi_token_head();
    sections.push_back({std::string(tgate::kHead), *head, describe_head(*head, info).matrices});
  }

  std::vector<Entry> entries;
  for (const Section& section : sections) add_vectors(section, entries);
  add_fitted(conversion, false, entries);
  add_text_files(conversion, entries);

  uint64_t bytes = 0;
  for (const Entry& entry : entries) bytes += entry.bytes();
  if (const uint64_t gap = round_up(bytes, tgate::kPanelAlignment) - bytes; gap > 0)
    entries.push_back(
        {std::string(tgate::kPadding) + "0", std::string(tgate::kPlainLayout), std::string(gap, '\0')});

  for (const Section& section : sections) add_matrices(section, entries);
  add_fitted(conversion, true, entries);
  return entries;
}

// Without those that describe the source's files, or a folder on its maker's machine.
Settings settings_to_keep(Settings settings, const ModelInfo& info) {
  for (const char* start : {"gguf.", "quantization_config", "_name_or_path", "vision_config._name_or_path"})
    settings.erase_all(start);
  if (std::ranges::count(info.matrices, "lm_head.weight", &MatrixUse::tensor) > 0)
    settings.set("tie_word_embeddings", false);
  return settings;
}

// With its length before it, and spaces after it up to an aligned byte.
std::string header_of(const std::vector<Entry>& entries, const Conversion& conversion,
                      const ModelInfo& info) {
  const Checkpoint& checkpoint = conversion.checkpoint;
  Json::object_t metadata{{"format", "tgate"},
                          {"version", std::to_string(tgate::kVersion)},
                          {"writer", "turing " TURING_VERSION},
                          {"settings", settings_to_keep(checkpoint.settings(), info).to_json()},
                          {"generation", tgate::record_of(checkpoint.generation_settings()).to_json()}};
  if (checkpoint.readout()) metadata["readout"] = tgate::record_of(*checkpoint.readout()).to_json();
  if (conversion.fitted != nullptr) {
    for (const auto& [kind, fitted] : *conversion.fitted)
      metadata[std::string(tgate::kFitted) + kind] = fitted.record.to_json();
  }

  Json::object_t header{{"__metadata__", nullptr}};
  uint64_t offset = 0;
  for (const Entry& entry : entries) {
    const auto* floats = std::get_if<std::vector<float>>(&entry.contents);
    metadata.emplace_back(entry.name, entry.layout);
    header.emplace_back(entry.name,
                        Json{{"dtype", floats != nullptr ? "F32" : "U8"},
                             {"shape", Json::array({floats != nullptr ? floats->size() : entry.bytes()})},
                             {"data_offsets", {offset, offset + entry.bytes()}}});
    offset += entry.bytes();
  }
  header.front().second = std::move(metadata);

  std::string text = Json(std::move(header)).dump();
  text.resize(round_up(text.size() + sizeof(uint64_t), tgate::kPanelAlignment) - sizeof(uint64_t), ' ');
  const uint64_t length = text.size();
  return std::string(reinterpret_cast<const char*>(&length), sizeof length) + text;
}

// Writes in whole huge pages, so that the cache keeps the file in such pages and it maps quickly.
class Output {
 public:
  Output(AtomicFile& file, uint64_t bytes, const Conversion& conversion)
      : file_(file), bytes_(bytes), conversion_(conversion), pool_(conversion.threads) {
    file.reserve(bytes);
  }

  void add(const std::vector<float>& floats) { add(std::as_bytes(std::span(floats))); }
  void add(const std::string& text) { add(std::as_bytes(std::span(text))); }

  void add(const MatrixSource& matrix) {
    const int panels = divide_up(matrix.rows, kPanelRows);
    const size_t each = panel_bytes(matrix.type, matrix.columns);
    const int batch = std::max(pool_.size(), static_cast<int>(kBatchBytes / each));
    for (int first = 0; first < panels; first += batch) {
      const int count = std::min(batch, panels - first);
      std::byte* out = extend(count * each);
      pool_.run(count, [&](int task, int) { pack_panels(matrix, first + task, 1, out + task * each); });
    }
    extend(packed_bytes(matrix.type, matrix.rows, matrix.columns) - panels * each);
  }

  void finish() { write(held_.size()); }

 private:
  void add(std::span<const std::byte> bytes) { std::ranges::copy(bytes, extend(bytes.size())); }

  // Zeros, for the caller to fill before the next call.
  std::byte* extend(size_t bytes) {
    write(held_.size() / kHugePage * kHugePage);
    held_.resize(held_.size() + bytes);
    return held_.data() + held_.size() - bytes;
  }

  void write(size_t bytes) {
    if (bytes == 0) return;
    file_.write(written_, std::span(held_).first(bytes));
    held_.erase(held_.begin(), held_.begin() + static_cast<ptrdiff_t>(bytes));
    written_ += bytes;
    conversion_.on_progress(static_cast<double>(written_) / static_cast<double>(bytes_));
  }

  AtomicFile& file_;
  const uint64_t bytes_;
  const Conversion& conversion_;
  ThreadPool pool_;
  std::vector<std::byte> held_;
  uint64_t written_ = 0;
};

}  // namespace

void write_tgate(const Conversion& conversion, AtomicFile& file) {
  const ModelInfo info = describe_as_loaded(conversion.checkpoint);
  std::vector<Entry> entries = list_entries(conversion, info);
  const std::string header = header_of(entries, conversion, info);
  uint64_t bytes = header.size();
  for (const Entry& entry : entries) bytes += entry.bytes();

  Output output(file, bytes, conversion);
  output.add(header);
  for (Entry& entry : entries) {
    std::visit([&](const auto& contents) { output.add(contents); }, entry.contents);
    entry.contents = std::string();  // a transposed source holds its whole tensor
  }
  output.finish();
}

}  // namespace turing
