#include "engine/parcels/parcel.hpp"

#include <cstring>
#include <numeric>
#include <utility>

#include "base/digest.hpp"
#include "base/error.hpp"
#include "formats/settings.hpp"

namespace turing {
namespace {

constexpr std::string_view kMagic = "TGPARCEL";
constexpr uint32_t kParcelVersion = 1;
constexpr char kLabelOrigin[] = "the parcel's label";

struct Opening {
  char magic[kMagic.size()];
  uint32_t version;
  uint32_t label_bytes;
  uint64_t bytes;  // of the whole parcel
};

using Checksum = uint64_t;

Checksum checksum_of(std::string_view parcel) {
  return Digest().add(parcel.substr(0, parcel.size() - sizeof(Checksum))).value();
}

std::string to_json(const ParcelLabel& label) {
  Settings fields(kLabelOrigin);
  fields.set("model", label.model.name);
  fields.set("weights", label.model.weights);
  fields.set("modes", label.model.modes);
  fields.set("owner", label.owner);
  fields.set("adapter", label.adapter);
  fields.set("code", label.code);
  fields.set("code_digest", label.code_digest);
  fields.set("lossy", label.is_lossy);
  fields.set("tokens", int64_t{std::ssize(label.tokens)});
  fields.set("window_start", int64_t{label.window_start});
  fields.set("kinds", label.kinds);
  fields.set("sizes", label.sizes);
  return fields.to_json();
}

Opening check_whole(std::string_view bytes) {
  Opening opening{};
  if (!kMagic.starts_with(bytes.substr(0, kMagic.size())))
    fail("the bytes are not a parcel: they do not open with {}", kMagic);
  if (bytes.size() < sizeof opening + sizeof(Checksum))
    fail("the parcel is cut short, at {} bytes", bytes.size());
  std::memcpy(&opening, bytes.data(), sizeof opening);
  if (opening.version != kParcelVersion)
    fail("the parcel has version {}, but this Turing reads only {}", opening.version, kParcelVersion);
  if (bytes.size() != opening.bytes) {
    fail("the parcel is {}: it has {} bytes, and should have {}",
         bytes.size() < opening.bytes ? "cut short" : "too long", bytes.size(), opening.bytes);
  }
  Checksum kept = 0;
  std::memcpy(&kept, bytes.data() + bytes.size() - sizeof kept, sizeof kept);
  if (kept != checksum_of(bytes)) fail("the parcel is damaged: its checksum does not match");
  return opening;
}

}  // namespace

std::string write_parcel(const ParcelLabel& label, FunctionRef<void(int, std::span<char>)> fill) {
  const std::string json = to_json(label);
  const size_t token_bytes = std::span(label.tokens).size_bytes();
  Opening opening{.version = kParcelVersion,
                  .label_bytes = static_cast<uint32_t>(json.size()),
                  .bytes = sizeof opening + json.size() + token_bytes +
                           std::reduce(label.sizes.begin(), label.sizes.end()) + sizeof(Checksum)};
  kMagic.copy(opening.magic, kMagic.size());

  std::string bytes(opening.bytes, 0);
  char* next = bytes.data();
  const auto append = [&](const void* from, size_t size) {
    next = std::copy_n(static_cast<const char*>(from), size, next);
  };
  append(&opening, sizeof opening);
  append(json.data(), json.size());
  append(label.tokens.data(), token_bytes);
  for (int section = 0; const size_t size : label.sizes) {
    fill(section++, {next, size});
    next += size;
  }
  const Checksum checksum = checksum_of(bytes);
  append(&checksum, sizeof checksum);
  return bytes;
}

Parcel open_parcel(std::string_view bytes) {
  const Opening opening = check_whole(bytes);
  std::string_view rest = bytes.substr(sizeof opening, bytes.size() - sizeof opening - sizeof(Checksum));
  const auto take = [&](uint64_t size) {
    if (size > rest.size()) fail("the parcel is malformed: its parts run past its end");
    return std::exchange(rest, rest.substr(size)).substr(0, size);
  };

  const Settings fields = parse_json_settings(take(opening.label_bytes), kLabelOrigin);
  Parcel parcel;
  parcel.model = {fields.text("model"), fields.text("weights"), fields.text("modes")};
  parcel.owner = fields.text("owner", "");
  parcel.adapter = fields.text("adapter", "");
  parcel.code = fields.text("code");
  parcel.code_digest = fields.text("code_digest");
  parcel.is_lossy = fields.flag("lossy", true) || parcel.code != kExactCode;
  parcel.kinds = fields.texts("kinds");
  parcel.sizes = fields.integers("sizes");
  if (parcel.sizes.size() != parcel.kinds.size()) fields.refuse("sizes", "but must have one for each kind");

  const int count = fields.integer("tokens", 1, INT32_MAX);
  const std::string_view tokens = take(count * sizeof(Token));
  parcel.tokens.resize(count);
  std::memcpy(parcel.tokens.data(), tokens.data(), tokens.size());
  parcel.window_start = fields.integer("window_start", 0, count);
  if (parcel.window_start % kPageTokens != 0) fields.refuse("window_start", "but must begin a page");

  for (const int64_t size : parcel.sizes) parcel.sections.push_back(take(size));
  if (!rest.empty()) fail("the parcel is malformed: {} bytes follow its last section", rest.size());
  return parcel;
}

}  // namespace turing
