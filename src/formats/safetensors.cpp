#include "formats/safetensors.hpp"

#include <simdjson.h>

#include <set>

#include "base/error.hpp"

namespace turing {
namespace {

constexpr uint64_t kMaxHeaderBytes = 100'000'000;  // the format's own limit

// Values are taken from the text as they come, and no tree is built.
namespace stream = simdjson::ondemand;

simdjson::padded_string read_header(const File& file) {
  const std::string path = file.path().string();
  refuse_lfs_pointer(file);
  uint64_t length = 0;
  file.read(0, std::as_writable_bytes(std::span(&length, 1)));
  if (length > kMaxHeaderBytes)
    fail("{} is not a safetensors file: its header would have {} bytes", path, length);
  if (length > file.size() - sizeof length) fail("{} is truncated, in its header", path);
  simdjson::padded_string header(length);
  file.read(sizeof length, std::as_writable_bytes(std::span(header.data(), length)));
  return header;
}

void read_entry(stream::object entry, uint64_t data_start, StoredTensor& tensor) {
  const std::string name = printable(tensor.name);
  tensor.type_name = printable(entry["dtype"].get_string().value());
  const auto type = element_type_named(tensor.type_name);
  if (type && !is_quantised(*type)) tensor.type = type;

  for (const int64_t size : entry["shape"].get_array()) {
    if (tensor.shape.size() == kMaxDimensions)
      fail("tensor {} has more than {} dimensions", name, kMaxDimensions);
    tensor.shape.push_back(size);
  }

  std::vector<uint64_t> offsets;
  for (const uint64_t offset : entry["data_offsets"].get_array()) offsets.push_back(offset);
  if (offsets.size() != 2) throw simdjson::simdjson_error(simdjson::INDEX_OUT_OF_BOUNDS);
  const uint64_t begin = offsets[0], end = offsets[1];
  if (tensor.type && end - begin != static_cast<uint64_t>(tensor.bytes())) {
    fail("tensor {} is given bytes {} to {}, but {} {} takes {}", name, begin, end, tensor.type_name,
         format_shape(tensor.shape), tensor.bytes());
  }
  tensor.offset = data_start + std::min(begin, tensor.file->size());
  tensor.check_extent();
}

// The format allows only strings here, but some writers put in more.
void read_metadata(stream::value fields, Safetensors& contents) {
  if (fields.type() != stream::json_type::object) return;
  for (stream::field field : fields.get_object()) {
    const std::string_view key = field.unescaped_key();
    if (field.value().type() != stream::json_type::string) continue;
    if (contents.metadata.size() == 2 * kMaxTensors) throw simdjson::simdjson_error(simdjson::CAPACITY);
    contents.metadata[std::string(key)] = field.value().get_string().value();
  }
}

// Shard names to the tensors that each should hold.
std::map<std::string, std::set<std::string>> read_index(const std::filesystem::path& path) {
  const simdjson::padded_string text(without_byte_order_mark(read_file(path, kMaxHeaderBytes)));
  try {
    stream::parser parser;
    stream::document document = parser.iterate(text);
    std::map<std::string, std::set<std::string>> shards;
    for (stream::field field : document["weight_map"].get_object()) {
      const std::string_view tensor = field.unescaped_key();
      shards[std::string(field.value().get_string().value())].emplace(tensor);
    }
    return shards;
  } catch (const simdjson::simdjson_error& error) {
    fail("{} has no valid weight_map: {}", path.string(), error.what());
  }
}

}  // namespace

Safetensors read_safetensors_file(const std::shared_ptr<const File>& file) {
  const simdjson::padded_string header = read_header(*file);
  std::string place = "header";
  try {
    stream::parser parser;
    stream::document document = parser.iterate(header);
    Safetensors contents;
    for (stream::field field : document.get_object()) {
      const std::string_view name = field.unescaped_key();
      if (name == "__metadata__") {
        read_metadata(field.value(), contents);
        continue;
      }
      place = "entry for tensor " + printable(name);
      StoredTensor tensor{.name = std::string(name), .file = file};
      read_entry(field.value().get_object(), sizeof(uint64_t) + header.size(), tensor);
      add_tensor(contents.tensors, std::move(tensor));
      place = "header";
    }
    check_disjoint(contents.tensors);
    return contents;
  } catch (const simdjson::simdjson_error& error) {
    fail("{} has an invalid {}: {}", file->path().string(), place, error.what());
  }
}

TensorTable read_safetensors(const std::filesystem::path& path) {
  return read_safetensors_file(std::make_shared<const File>(path)).tensors;
}

TensorTable read_safetensors_shards(const std::filesystem::path& index_path) {
  TensorTable tensors;
  for (const auto& [shard, expected] : read_index(index_path)) {
    if (shard.find('/') != std::string::npos || shard != printable(shard))
      fail("{} names the shard {}, which is not a file name", index_path.string(), printable(shard));
    TensorTable held = read_safetensors(index_path.parent_path() / shard);
    for (const std::string& name : expected) {
      if (!held.contains(name))
        fail("{} lacks tensor {}, which its index puts there", shard, printable(name));
    }
    for (auto& [name, tensor] : held) add_tensor(tensors, std::move(tensor));
  }
  return tensors;
}

}  // namespace turing
