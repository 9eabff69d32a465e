#include "formats/gguf.hpp"

#include <algorithm>
#include <bit>
#include <cstring>

#include "base/arithmetic.hpp"
#include "formats/gguf_codes.hpp"

namespace turing {
namespace {

using namespace gguf_codes;

static_assert(std::endian::native == std::endian::little, "files are read without swapping bytes");

// The largest vocabularies take a tenth of each. Together they bound what a damaged count can allocate.
constexpr uint64_t kMaxGgufHeaderBytes = 256 << 20;
constexpr uint64_t kMaxArrayItems = 1 << 24;  // over all arrays
constexpr uint64_t kMaxFields = 1 << 16;

// Reads a header from front to back, through a buffer.
class HeaderReader {
 public:
  explicit HeaderReader(const File& file) : file_(file) {}

  uint64_t position() const { return position_; }
  // Names what is being read, for errors.
  void enter(std::string place) { place_ = std::move(place); }

  template <class T>
  T number() {
    T value;
    std::memcpy(&value, take(sizeof value), sizeof value);
    return value;
  }

  std::string text() {
    const auto length = number<uint64_t>();
    return {take(length), length};
  }

  Metadata::Value value() {
    const auto type = number<ValueType>();
    if (type == ValueType::kBool) return number<uint8_t>() != 0;
    if (type != ValueType::kArray) return with_reader(type, [](auto next) { return next(); });

    const auto item_type = number<ValueType>();
    const auto count = number<uint64_t>();
    if (count > items_left_) refuse(fmt::format("holds more than {} array items", kMaxArrayItems));
    items_left_ -= count;
    return with_reader(item_type, [&](auto next) {
      std::vector<decltype(next())> items;  // grown as it is read: the count may be a lie
      while (items.size() < count) items.push_back(next());
      return items;
    });
  }

  [[noreturn]] void refuse(std::string_view cause) const {
    fail("{} {}, in {}", file_.path().string(), cause, place_);
  }

 private:
  template <class Stored, class Widened>
  auto widening() {
    return [this] { return static_cast<Widened>(number<Stored>()); };
  }

  // Hands `use` a function that reads one value of `type`.
  template <class Use>
  Metadata::Value with_reader(ValueType type, Use use) {
    switch (type) {
      case ValueType::kBool:
      case ValueType::kU8: return use(widening<uint8_t, int64_t>());
      case ValueType::kI8: return use(widening<int8_t, int64_t>());
      case ValueType::kU16: return use(widening<uint16_t, int64_t>());
      case ValueType::kI16: return use(widening<int16_t, int64_t>());
      case ValueType::kU32: return use(widening<uint32_t, int64_t>());
      case ValueType::kI32: return use(widening<int32_t, int64_t>());
      case ValueType::kU64:
      case ValueType::kI64: return use(widening<int64_t, int64_t>());
      case ValueType::kF32: return use(widening<float, double>());
      case ValueType::kF64: return use(widening<double, double>());
      case ValueType::kText: return use([this] { return text(); });
      case ValueType::kArray: refuse("has an array of arrays");
    }
    refuse(fmt::format("has the unknown value type {}", static_cast<uint32_t>(type)));
  }

  // The next `count` bytes, valid until the next call.
  const char* take(uint64_t count) {
    constexpr uint64_t kBufferBytes = 1 << 16;
    if (count > file_.size() - position_) refuse("is truncated");
    if (count > kMaxGgufHeaderBytes - position_)
      refuse(fmt::format("has a header of more than {} MiB", kMaxGgufHeaderBytes >> 20));
    if (position_ + count > buffer_start_ + buffer_.size()) {
      buffer_start_ = position_;
      buffer_.resize(std::min(std::max(count, kBufferBytes), file_.size() - position_));
      file_.read(position_, std::as_writable_bytes(std::span(buffer_)));
    }
    position_ += count;
    return buffer_.data() + (position_ - count - buffer_start_);
  }

  const File& file_;
  std::string place_ = "its header";
  uint64_t position_ = 0;
  uint64_t items_left_ = kMaxArrayItems;
  std::vector<char> buffer_;
  uint64_t buffer_start_ = 0;
};

uint32_t read_version(HeaderReader& reader, const File& file) {
  const std::string path = file.path().string();
  refuse_lfs_pointer(file);
  if (file.size() < sizeof kMagic || reader.number<uint32_t>() != kMagic)
    fail("{} is not a GGUF file or a .tgate; for a Hugging Face model, name its folder", path);
  const auto version = reader.number<uint32_t>();
  if (version == 2 << 24 || version == 3 << 24) fail("{} is big-endian, which is not supported", path);
  if (version != 2 && version != 3) fail("{} has GGUF version {}; 2 and 3 are supported", path, version);
  return version;
}

Metadata read_fields(HeaderReader& reader, uint64_t count) {
  if (count > kMaxFields) reader.refuse(fmt::format("has more than {} fields", kMaxFields));
  Metadata metadata;
  for (uint64_t i = 0; i < count; ++i) {
    reader.enter(fmt::format("the name of field {}", i));
    std::string key = reader.text();
    reader.enter("field " + printable(key));
    if (!metadata.entries.emplace(std::move(key), reader.value()).second) reader.refuse("repeats a key");
  }
  return metadata;
}

uint64_t alignment_of(const Metadata& metadata) {
  const auto* alignment = metadata.find<int64_t>("general.alignment");
  if (alignment == nullptr) return kUsualAlignment;
  if (*alignment < 1 || *alignment > 1 << 30 || !std::has_single_bit<uint64_t>(*alignment))
    fail("GGUF field general.alignment is {}, not a power of two up to 2^30", *alignment);
  return *alignment;
}

// Its offset counts from the end of the header.
StoredTensor read_tensor(HeaderReader& reader) {
  reader.enter("the name of a tensor");
  StoredTensor tensor{.name = reader.text()};
  reader.enter("tensor " + printable(tensor.name));
  const auto dimensions = reader.number<uint32_t>();
  if (dimensions > kMaxDimensions) reader.refuse(fmt::format("has {} dimensions", dimensions));
  tensor.shape.resize(dimensions);
  for (uint32_t i = dimensions; i > 0; --i) tensor.shape[i - 1] = reader.number<int64_t>();

  const auto type = reader.number<uint32_t>();
  const bool has_name = type < std::size(kTensorTypes) && !kTensorTypes[type].empty();
  tensor.type_name = has_name ? std::string(kTensorTypes[type]) : fmt::format("number {}", type);
  tensor.type = element_type_named(tensor.type_name);
  tensor.offset = reader.number<uint64_t>();
  return tensor;
}

Gguf read_part(const std::filesystem::path& path) {
  const auto file = std::make_shared<const File>(path);
  HeaderReader reader(*file);
  Gguf gguf{.version = read_version(reader, *file)};
  const auto tensor_count = reader.number<uint64_t>();
  if (tensor_count > kMaxTensors) reader.refuse(fmt::format("has more than {} tensors", kMaxTensors));
  gguf.metadata = read_fields(reader, reader.number<uint64_t>());
  const uint64_t alignment = alignment_of(gguf.metadata);

  for (uint64_t i = 0; i < tensor_count; ++i) add_tensor(gguf.tensors, read_tensor(reader));
  for (auto& [name, tensor] : gguf.tensors) {
    if (tensor.offset % alignment != 0)
      fail("tensor {} starts at {}, against general.alignment {}", printable(name), tensor.offset, alignment);
    tensor.file = file;
    tensor.offset = std::min(tensor.offset, file->size()) + round_up(reader.position(), alignment);
    tensor.check_extent();
  }
  check_disjoint(gguf.tensors);
  return gguf;
}

void add_other_parts(Gguf& gguf, const std::string& first_path, int64_t count) {
  const auto suffix = [&](int64_t part) { return fmt::format("-{:05}-of-{:05}.gguf", part + 1, count); };
  if (gguf.metadata.get<int64_t>("split.no") != 0 || !first_path.ends_with(suffix(0)))
    fail("{} is one part of a split model; name the first, which must end in {}", first_path, suffix(0));

  const std::string stem = first_path.substr(0, first_path.size() - suffix(0).size());
  for (int64_t number = 1; number < count; ++number) {
    const std::string path = stem + suffix(number);
    Gguf part = read_part(path);
    const auto* stated = part.metadata.find<int64_t>("split.no");
    if (stated == nullptr || *stated != number) fail("{} is not part {} of its model", path, number + 1);
    for (auto& [name, tensor] : part.tensors) add_tensor(gguf.tensors, std::move(tensor));
  }
  const int64_t expected = gguf.metadata.get<int64_t>("split.tensors.count");
  if (expected != std::ssize(gguf.tensors))
    fail("the parts of {} hold {} tensors, but split.tensors.count is {}", first_path, gguf.tensors.size(),
         expected);
}

}  // namespace

Metadata read_gguf_fields(const File& file) {
  HeaderReader reader(file);
  read_version(reader, file);
  reader.number<uint64_t>();
  return read_fields(reader, reader.number<uint64_t>());
}

Gguf read_gguf(const std::filesystem::path& path) {
  Gguf gguf = read_part(path);
  const auto* parts = gguf.metadata.find<int64_t>("split.count");
  if (parts != nullptr && *parts > 1) add_other_parts(gguf, path.string(), *parts);
  return gguf;
}

}  // namespace turing
