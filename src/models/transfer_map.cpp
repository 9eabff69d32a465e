#include "models/transfer_map.hpp"

#include "base/error.hpp"
#include "formats/packing.hpp"
#include "models/block_weights.hpp"
#include "models/geometry.hpp"

namespace turing {
namespace {

constexpr int kMapVersion = 1;
constexpr int kMaxRank = 1 << 14, kMaxSourceWidth = 1 << 16, kMaxNative = 1 << 12;
// The source's signature lies under this, beside the target's.
constexpr std::string_view kSource = "source/";

// Calls `visit` with each matrix's name, the matrix, and its bias or null.
template <class Map, class Visit>
void for_each_map_matrix(Map& map, const Visit& visit) {
  for (int index = 0, number = 0; auto& group : map.groups) {
    visit(fmt::format("groups.{}.summary", index), group.summary.matrix, &group.summary.bias);
    visit(fmt::format("groups.{}.token", index++), group.from_token, decltype(&group.summary.bias){});
    for (auto& [keys, values] : group.layers) {
      visit(fmt::format("layers.{}.keys", number), keys.matrix, &keys.bias);
      visit(fmt::format("layers.{}.values", number++), values.matrix, &values.bias);
    }
  }
}

void require_source(const Fitted& fitted, const TransferMap& map, const Checkpoint& source) {
  Fitted signature{.origin = fitted.origin};
  signature.record.set("model", map.source_name);
  for (const auto& [name, entry] : fitted.entries) {
    if (name.starts_with(kSource)) signature.entries.emplace(name.substr(kSource.size()), entry);
  }
  const ModelInfo info = describe_model(source);
  bool is_same = info.layers == map.source_layers && info.key_heads * info.head_width == map.source_width;
  try {
    signature.require_made_for(source);
  } catch (const Error&) {
    is_same = false;
  }
  if (!is_same)
    fail("{} takes its keys and values from {}, and this source is another model", fitted.origin,
         printable(map.source_name));
}

// With its matrices' shapes, and nothing in them.
TransferMap::Group shape_group(const Settings& record, int index, const TransferMap& map,
                               const ModelInfo& info) {
  const auto integer = [&](const char* key, int least, int most) {
    return record.integer(fmt::format("groups.{}.{}", index, key), least, most);
  };
  const int first = integer("first_source", 0, map.source_layers - 1);
  const int sources = integer("sources", 1, map.source_layers - first), rank = integer("rank", 1, kMaxRank);
  const TransferMap::Affine side{{.rows = info.key_heads * info.head_width, .columns = rank}};
  return {first,
          sources,
          {{.rows = rank, .columns = sources * 2 * map.source_width}},
          {.rows = rank, .columns = info.width},
          std::vector<TransferMap::Layer>(integer("layers", 1, info.layers), {side, side})};
}

}  // namespace

int64_t TransferMap::multiplications() const {
  int64_t count = 0;
  for_each_map_matrix(*this, [&](const std::string&, const MatrixSource& matrix, const auto*) {
    count += int64_t{matrix.rows} * matrix.columns;
  });
  return count;
}

int64_t TransferMap::bytes() const {
  size_t bytes = 0;
  for_each_map_matrix(*this, [&](const std::string&, const MatrixSource& matrix, const auto* bias) {
    bytes += packed_bytes(matrix.type, matrix.rows, matrix.columns);
    if (bias != nullptr) bytes += sizeof(float) * bias->size();
  });
  return static_cast<int64_t>(bytes);
}

std::string TransferMap::describe() const {
  return fmt::format("from {}, in {:.3g}M multiplications a token", printable(source_name),
                     static_cast<double>(multiplications()) / 1e6);
}

bool has_transfer_map(const Checkpoint& target) { return target.fitted().contains(kTransferKind); }

TransferMap read_transfer_map(const Checkpoint& target, const ModelInfo& info, const Checkpoint* source) {
  if (!has_transfer_map(target))
    fail(
        "the model has no map from another's cache; the larger model holds that, so make one with turing "
        "calibrate MODEL --transfer-from "
        "SOURCE -o X.tgate");
  const Fitted fitted = target.fitted().at(kTransferKind)();
  const Settings& record = fitted.record;
  if (const int version = record.integer("version", 1, INT32_MAX); version > kMapVersion)
    fail("{} has version {}, but this Turing reads only up to {}; update Turing", fitted.origin, version,
         kMapVersion);
  fitted.require_made_for(target);

  TransferMap map{.source_name = record.text("source"),
                  .source_layers = record.integer("source_layers", 1, kMaxLayers),
                  .source_width = record.integer("source_width", 1, kMaxSourceWidth),
                  .native_head = record.integer("native_head", 0, kMaxNative),
                  .native_tail = record.integer("native_tail", 1, kMaxNative)};
  if (source != nullptr) require_source(fitted, map, *source);
  int layers = 0;
  for (int index = 0, count = record.integer("group_count", 1, info.layers); index < count; ++index)
    layers += static_cast<int>(map.groups.emplace_back(shape_group(record, index, map, info)).layers.size());
  if (layers != info.layers)
    fail("{} is damaged: it maps to {} layers, but the model has {}", fitted.origin, layers, info.layers);
  for_each_map_matrix(map, [&](const std::string& name, MatrixSource& matrix, auto* bias) {
    matrix = fitted.matrix(name + ".weight", matrix.rows, matrix.columns);
    if (bias != nullptr) *bias = fitted.vector(name + ".bias", matrix.rows);
  });
  return map;
}

Fitted store_transfer_map(const TransferMap& map, const Checkpoint& target, std::string target_name,
                          const Checkpoint& source) {
  Fitted fitted{"the new transfer map"}, signature;
  fitted.sign(target, std::move(target_name), embedding_of(describe_model(target)).tensor);
  signature.sign(source, map.source_name, embedding_of(describe_model(source)).tensor);
  for (auto& [name, entry] : signature.entries)
    fitted.entries[std::string(kSource) + name] = std::move(entry);

  Settings& record = fitted.record;
  record.set("source", map.source_name);
  for (const auto& [key, value] : {std::pair{"version", kMapVersion},
                                   {"source_layers", map.source_layers},
                                   {"source_width", map.source_width},
                                   {"native_head", map.native_head},
                                   {"native_tail", map.native_tail},
                                   {"group_count", static_cast<int>(map.groups.size())}})
    record.set(key, int64_t{value});
  for (int index = 0; const TransferMap::Group& group : map.groups) {
    for (const auto& [key, value] : {std::pair{"first_source", group.first_source},
                                     {"sources", group.sources},
                                     {"rank", group.summary.matrix.rows},
                                     {"layers", static_cast<int>(group.layers.size())}})
      record.set(fmt::format("groups.{}.{}", index, key), int64_t{value});
    ++index;
  }
  for_each_map_matrix(map, [&](const std::string& name, const MatrixSource& matrix, const auto* bias) {
    fitted.entries[name + ".weight"] = matrix;
    if (bias != nullptr) fitted.entries[name + ".bias"] = *bias;
  });
  return fitted;
}

}  // namespace turing
