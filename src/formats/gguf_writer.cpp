#include "formats/gguf_writer.hpp"

#include <algorithm>
#include <atomic>
#include <cstring>
#include <utility>

#include "base/arithmetic.hpp"
#include "base/thread_pool.hpp"
#include "formats/gguf_codes.hpp"

namespace turing {
namespace {

using namespace gguf_codes;

constexpr uint32_t kGgufVersion = 3;
constexpr int kTaskNumbers = 1 << 17;

size_t type_number(ElementType type) {
  return std::ranges::find(kTensorTypes, info(type).name) - std::begin(kTensorTypes);
}

class Header {
 public:
  const std::string& text() const { return bytes_; }
  std::span<const std::byte> bytes() const { return std::as_bytes(std::span(bytes_)); }

  template <class T>
  void add(T number) {
    bytes_.append(reinterpret_cast<const char*>(&number), sizeof number);
  }

  void add(const std::string& text) {
    add<uint64_t>(text.size());
    bytes_ += text;
  }

  // llama.cpp reads each field as one type only: counts as unsigned, and lists as signed.
  void add_value(bool flag) { add_scalar<uint8_t>(ValueType::kBool, static_cast<uint8_t>(flag)); }
  void add_value(double number) { add_scalar<float>(ValueType::kF32, number); }
  void add_value(const std::string& text) { add_scalar<std::string>(ValueType::kText, text); }
  void add_value(int64_t number) {
    if (std::in_range<uint32_t>(number)) return add_scalar<uint32_t>(ValueType::kU32, number);
    if (std::in_range<int32_t>(number)) return add_scalar<int32_t>(ValueType::kI32, number);
    add_scalar<int64_t>(ValueType::kI64, number);
  }
  void add_value(const std::vector<double>& list) { add_list<float>(ValueType::kF32, list); }
  void add_value(const std::vector<std::string>& list) { add_list<std::string>(ValueType::kText, list); }
  void add_value(const std::vector<int64_t>& list) {
    if (std::ranges::all_of(list, std::in_range<int32_t, int64_t>))
      return add_list<int32_t>(ValueType::kI32, list);
    add_list<int64_t>(ValueType::kI64, list);
  }

 private:
  template <class Stored, class T>
  void add_scalar(ValueType type, const T& value) {
    add(type);
    add(static_cast<Stored>(value));
  }

  template <class Stored, class T>
  void add_list(ValueType type, const std::vector<T>& list) {
    add(ValueType::kArray);
    add(type);
    add<uint64_t>(list.size());
    for (const T& item : list) add(static_cast<Stored>(item));
  }

  std::string bytes_;
};

uint64_t aligned(uint64_t bytes) { return round_up<uint64_t>(bytes, kUsualAlignment); }

Header make_header(const Metadata& fields, std::span<const GgufTensor> tensors) {
  Header header;
  header.add(kMagic);
  header.add(kGgufVersion);
  header.add<uint64_t>(tensors.size());
  header.add<uint64_t>(fields.entries.size());
  for (const auto& [key, value] : fields.entries) {
    header.add(key);
    std::visit([&](const auto& held) { header.add_value(held); }, value);
  }
  uint64_t offset = 0;
  for (const GgufTensor& tensor : tensors) {
    const auto& [name, shape, rows, stacked] = tensor;
    invariant(gguf_has_type(rows.type), "a GGUF file holds only GGUF's types");
    header.add(name);
    header.add<uint32_t>(shape.size());
    for (auto size = shape.rbegin(); size != shape.rend(); ++size) header.add(*size);
    header.add<uint32_t>(type_number(rows.type));
    header.add(offset);
    offset += aligned(tensor.bytes());
  }
  return header;
}

}  // namespace

bool gguf_has_type(ElementType type) { return type_number(type) < std::size(kTensorTypes); }

GgufTensor gguf_vector(std::string name, std::vector<float> values) {
  const int size = static_cast<int>(values.size());
  const auto read = [values = std::move(values)](int first, int count, std::byte* out) {
    std::memcpy(out, &values[first], count * sizeof(float));
  };
  return {std::move(name), {size}, {ElementType::kF32, size, 1, read}};
}

std::string format_gguf_fields(const Metadata& fields) { return make_header(fields, {}).text(); }

void write_gguf(AtomicFile& file, const Metadata& fields, std::vector<GgufTensor> tensors, int threads,
                FunctionRef<void(double)> on_progress) {
  const Header header = make_header(fields, tensors);
  uint64_t offset = aligned(header.bytes().size()), size = offset;
  for (const GgufTensor& tensor : tensors) size += aligned(tensor.bytes());
  file.reserve(size);
  file.write(0, header.bytes());

  ThreadPool pool(threads);
  std::atomic<uint64_t> written = offset;
  const auto write = [&](const MatrixSource& source) {
    const int task_rows = std::clamp(kTaskNumbers / source.columns, 1, divide_up(source.rows, pool.size()));
    pool.run(divide_up(source.rows, task_rows), [&](int task, int thread) {
      const int first = task * task_rows, count = std::min(task_rows, source.rows - first);
      std::vector<std::byte> bytes(count * source.row_bytes());
      source.read(first, count, bytes.data());
      file.write(offset + first * source.row_bytes(), bytes);
      written += bytes.size();
      if (thread == 0) on_progress(static_cast<double>(written) / static_cast<double>(size));
    });
    offset += source.bytes();
  };
  for (GgufTensor& tensor : tensors) {
    for (int index = 0; index < tensor.matrices(); ++index)
      write(tensor.stacked ? tensor.stacked(index) : std::exchange(tensor.rows, {}));
    offset = aligned(offset);
  }
}

}  // namespace turing
