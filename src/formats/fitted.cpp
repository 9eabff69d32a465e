#include "formats/fitted.hpp"

#include <algorithm>
#include <cmath>

#include "base/error.hpp"

namespace turing {
namespace {

constexpr std::string_view kSamples = "model/";
constexpr size_t kSampledNorms = 8;
constexpr int kSampledRows = 4;
// Relative errors. Quantising leaves norms alone, so they differ at most by a rounding to 16 bits, which is
// less than fine-tuning moves them. The embedding may be down to two bits.
constexpr double kNormTolerance = 0.003, kMatrixTolerance = 0.5;

std::vector<float> sample_of(const Tensor& tensor) {
  if (tensor.shape().size() != 2) return tensor.floats();
  const MatrixSource matrix = convert(tensor.matrix(), ElementType::kF32, printable(tensor.stored.name));
  std::vector<float> rows(static_cast<size_t>(kSampledRows) * matrix.columns);
  for (int index = 0; index < kSampledRows; ++index) {
    matrix.read(static_cast<int>(int64_t{matrix.rows} * (index + 1) / (2 * kSampledRows)), 1,
                reinterpret_cast<std::byte*>(&rows[index * matrix.columns]));
  }
  return rows;
}

bool agrees(const std::vector<float>& kept, const Tensor& tensor) {
  const Shape shape = tensor.shape();
  if (shape.empty() || shape.size() > 2 || kept.empty() || tensor.stored.elements() == 0 ||
      std::ssize(kept) != shape.back() * (shape.size() == 2 ? kSampledRows : 1))
    return false;
  const std::vector<float> found = sample_of(tensor);
  double squares = 0, errors = 0;
  for (size_t i = 0; i < kept.size(); ++i) {
    squares += double{kept[i]} * kept[i];
    errors += std::pow(double{kept[i]} - found[i], 2);
  }
  return errors <= squares * std::pow(shape.size() == 2 ? kMatrixTolerance : kNormTolerance, 2);
}

template <class Contents>
const Contents* find(const Fitted& fitted, std::string_view name) {
  const auto entry = fitted.entries.find(name);
  return entry != fitted.entries.end() ? std::get_if<Contents>(&entry->second) : nullptr;
}

}  // namespace

const std::vector<float>& Fitted::vector(std::string_view name, int size) const {
  const auto* floats = find<std::vector<float>>(*this, name);
  if (floats == nullptr || std::ssize(*floats) != size ||
      !std::ranges::all_of(*floats, [](float value) { return std::isfinite(value); }))
    fail("{} is damaged: its {} is not {} finite numbers", origin, name, size);
  return *floats;
}

const std::string& Fitted::bytes(std::string_view name, int64_t size) const {
  const auto* bytes = find<std::string>(*this, name);
  if (bytes == nullptr || std::ssize(*bytes) != size)
    fail("{} is damaged: its {} is not {} bytes", origin, name, size);
  return *bytes;
}

const MatrixSource& Fitted::matrix(std::string_view name, int rows, int columns) const {
  const auto* matrix = find<MatrixSource>(*this, name);
  if (matrix == nullptr || matrix->rows != rows || matrix->columns != columns)
    fail("{} is damaged: its {} is not a matrix of {} by {}", origin, name, rows, columns);
  return *matrix;
}

void Fitted::sign(const Checkpoint& model, std::string name, const std::string& embedding) {
  const Shape norm_shape{model.tensors().at(embedding).shape().back()};
  std::vector<std::string> norms, sampled{embedding};
  for (const auto& [key, tensor] : model.tensors()) {
    if (key.ends_with(".weight") && !is_vision_name(key) && tensor.shape() == norm_shape)
      norms.push_back(key);
  }
  const size_t count = std::min(kSampledNorms, norms.size());
  for (size_t index = 0; index < count; ++index) sampled.push_back(norms[index * norms.size() / count]);
  for (const std::string& key : sampled)
    entries[std::string(kSamples) + key] = sample_of(model.tensors().at(key));
  record.set("model", std::move(name));
}

void Fitted::require_made_for(const Checkpoint& model) const {
  const auto refuse = [&](std::string_view why) {
    fail("{} was made for {}, not for this model: {}", origin, printable(record.text("model")), why);
  };
  bool has_matrix = false;
  for (const auto& [name, entry] : entries) {
    if (!name.starts_with(kSamples)) continue;
    const auto tensor = model.tensors().find(name.substr(kSamples.size()));
    if (tensor == model.tensors().end()) continue;  // a part that not every file of the model has
    const auto* kept = std::get_if<std::vector<float>>(&entry);
    if (kept == nullptr || !agrees(*kept, tensor->second))
      refuse(fmt::format("its {} differs", printable(tensor->first)));
    has_matrix |= tensor->second.shape().size() == 2;
  }
  if (!has_matrix) refuse("its embedding differs");
}

}  // namespace turing
