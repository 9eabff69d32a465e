#include "support/gguf_writer.hpp"

#include "base/arithmetic.hpp"
#include "formats/encode.hpp"

namespace turing {
namespace {

template <class Number>
void put_raw(std::string& out, Number value) {
  out.append(reinterpret_cast<const char*>(&value), sizeof value);
}

void put(std::string& out, bool value) { put_raw<uint8_t>(out, value); }
void put(std::string& out, int64_t value) { put_raw<int32_t>(out, value); }
void put(std::string& out, double value) { put_raw<float>(out, value); }

void put(std::string& out, const std::string& text) {
  put_raw<uint64_t>(out, text.size());
  out += text;
}

uint32_t value_type(bool) { return 7; }
uint32_t value_type(int64_t) { return 5; }
uint32_t value_type(double) { return 6; }
uint32_t value_type(const std::string&) { return 8; }

template <class Item>
uint32_t value_type(const std::vector<Item>&) {
  return 9;
}

template <class Item>
void put(std::string& out, const std::vector<Item>& items) {
  put_raw(out, value_type(Item()));
  put_raw<uint64_t>(out, items.size());
  for (const Item& item : items) put(out, item);
}

}  // namespace

void GgufWriter::add(const std::string& name, const Shape& shape, ElementType type,
                     const std::vector<float>& values) {
  constexpr uint32_t kTypeNumbers[] = {0, 1, 30, 8, 6, 2, 14, 12};  // in ElementType's order
  std::string data(stored_bytes(type, std::ssize(values)), '\0');
  encode(type, values, reinterpret_cast<std::byte*>(data.data()));
  tensors[name] = {shape, kTypeNumbers[static_cast<int>(type)], std::move(data)};
}

std::string GgufWriter::bytes() const {
  std::string header = "GGUF", data;
  put_raw(header, version);
  put_raw<uint64_t>(header, tensors.size());
  put_raw<uint64_t>(header, fields.size());
  const auto put_typed = [&](const auto& value) {
    put_raw(header, value_type(value));
    put(header, value);
  };
  for (const auto& [key, value] : fields) {
    put(header, key);
    std::visit(put_typed, value);
  }
  for (const auto& [name, tensor] : tensors) {
    data.resize(round_up(data.size(), alignment));
    put(header, name);
    put_raw<uint32_t>(header, tensor.shape.size());
    for (auto size = tensor.shape.rbegin(); size != tensor.shape.rend(); ++size) put_raw(header, *size);
    put_raw(header, tensor.type_number);
    put_raw<uint64_t>(header, data.size());
    data += tensor.data;
  }
  header.resize(round_up(header.size(), alignment));
  return header + data;
}

}  // namespace turing
