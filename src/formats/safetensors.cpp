#include "formats/safetensors.hpp"

#include <simdjson.h>

#include <set>

#include "base/error.hpp"

namespace turing {
namespace {

constexpr uint64_t kMaxHeaderBytes = 100'000'000;  // the format's own limit

std::string read_header(const File& file) {
  const std::string path = file.path().string();
  refuse_lfs_pointer(file);
  uint64_t length = 0;
  file.read(0, std::as_writable_bytes(std::span(&length, 1)));
  if (length > kMaxHeaderBytes)
    fail("{} is not a safetensors file: its header would have {} bytes", path, length);
  if (length > file.size() - sizeof length) fail("{} is truncated, in its header", path);
  std::string header(length, '\0');
  file.read(sizeof length, std::as_writable_bytes(std::span(header)));
  return header;
}

void read_entry(simdjson::dom::element entry, uint64_t data_start, StoredTensor& tensor) {
  const std::string name = printable(tensor.name);
  tensor.type_name = printable(entry["dtype"].get_string().value());
  const auto type = element_type_named(tensor.type_name);
  if (type && !is_quantised(*type)) tensor.type = type;

  const simdjson::dom::array shape = entry["shape"];
  if (shape.size() > kMaxDimensions) fail("tensor {} has {} dimensions", name, shape.size());
  for (const int64_t size : shape) tensor.shape.push_back(size);

  const uint64_t begin = entry["data_offsets"].at(0);
  const uint64_t end = entry["data_offsets"].at(1);
  if (tensor.type && end - begin != static_cast<uint64_t>(tensor.bytes())) {
    fail("tensor {} is given bytes {} to {}, but {} {} takes {}", name, begin, end, tensor.type_name,
         format_shape(tensor.shape), tensor.bytes());
  }
  tensor.offset = data_start + std::min(begin, tensor.file->size());
  tensor.check_extent();
}

// Shard names to the tensors that each should hold.
std::map<std::string, std::set<std::string>> read_index(const std::filesystem::path& path) {
  const std::string text(without_byte_order_mark(read_file(path, kMaxHeaderBytes)));
  try {
    simdjson::dom::parser parser;
    const simdjson::dom::object weight_map = parser.parse(text)["weight_map"];
    std::map<std::string, std::set<std::string>> shards;
    for (const auto [tensor, shard] : weight_map)
      shards[std::string(shard.get_string().value())].emplace(tensor);
    return shards;
  } catch (const simdjson::simdjson_error& error) {
    fail("{} has no valid weight_map: {}", path.string(), error.what());
  }
}

}  // namespace

TensorTable read_safetensors(const std::filesystem::path& path) {
  const auto file = std::make_shared<const File>(path);
  const std::string header = read_header(*file);
  std::string place = "header";
  try {
    simdjson::dom::parser parser;
    const simdjson::dom::object entries = parser.parse(header);
    TensorTable tensors;
    for (const auto [name, entry] : entries) {
      if (name == "__metadata__") continue;
      place = "entry for tensor " + printable(name);
      StoredTensor tensor{.name = std::string(name), .file = file};
      read_entry(entry, sizeof(uint64_t) + header.size(), tensor);
      add_tensor(tensors, std::move(tensor));
    }
    check_disjoint(tensors);
    return tensors;
  } catch (const simdjson::simdjson_error& error) {
    fail("{} has an invalid {}: {}", path.string(), place, error.what());
  }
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
