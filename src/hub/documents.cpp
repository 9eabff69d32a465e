#include "hub/documents.hpp"

#include <nlohmann/json.hpp>

#include "base/error.hpp"
#include "base/file.hpp"
#include "base/json.hpp"
#include "hub/spelling.hpp"
#include "models/model.hpp"

namespace turing::hub {
namespace {

// Sorted keys, unlike turing::Json's: an index can have 100,000 of them.
using Document = nlohmann::json;

constexpr uint64_t kMaxFileBytes = uint64_t{1} << 44;

// Parses `text` and hands it to `extract`, which may assume the shape that it expects.
template <class Extract>
auto interpret(std::string_view text, std::string_view origin, const Extract& extract) {
  try {
    return extract(Document::parse(text));
  } catch (const Document::exception& error) {
    fail("{} is malformed: {}", origin, json_error_cause(error));
  }
}

template <class Extract>
auto interpret_file(const std::filesystem::path& file, const Extract& extract) {
  return interpret(read_file(file, kMaxDocumentBytes), file.string(), extract);
}

const std::string& text_of(const Document& value) { return value.get_ref<const std::string&>(); }

const std::string& confined(const std::string& path) {
  if (!is_confined(path)) fail("the repository names a file with the unsafe path '{}'", printable(path));
  return path;
}

void add_file(Listing& listing, const std::string& path, const Document& size, std::string hash,
              bool is_large) {
  if (!size.is_number_unsigned() || size.get<uint64_t>() > kMaxFileBytes)
    fail("the repository gives {} an impossible size", printable(path));
  if (hash.find_first_not_of('*') == std::string::npos)
    hash.clear();
  else if (!is_hash(hash, is_large ? kSha256Digits : kSha1Digits))
    fail("the repository gives {} the malformed hash '{}'", printable(path), printable(hash));
  listing[confined(path)] = {size.get<uint64_t>(), std::move(hash)};
}

}  // namespace

std::string parse_commit(std::string_view revision_answer) {
  return interpret(revision_answer, "the hub's answer", [](const Document& answer) {
    const std::string& commit = text_of(answer.at("sha"));
    if (!is_commit(commit)) fail("the hub gave the malformed commit '{}'", printable(commit));
    return commit;
  });
}

Listing parse_tree_page(std::string_view tree_answer) {
  return interpret(tree_answer, "the hub's list of files", [](const Document& entries) {
    Listing listing;
    for (const Document& entry : entries.get_ref<const Document::array_t&>()) {
      if (text_of(entry.at("type")) != "file") continue;
      const bool is_large = entry.contains("lfs") && !entry.at("lfs").is_null();
      const Document& content = is_large ? entry.at("lfs") : entry;
      add_file(listing, text_of(entry.at("path")), content.at("size"), text_of(content.at("oid")), is_large);
    }
    return listing;
  });
}

std::string format_listing(const Listing& listing) {
  Document files = Document::object();
  for (const auto& [path, file] : listing)
    files[path] = {{"size", file.size},
                   {file.hash.size() == kSha256Digits ? "lfs_sha256" : "blob_id", file.hash}};
  return Document{{"files", std::move(files)}}.dump();
}

Listing read_listing(const std::filesystem::path& file) {
  return interpret_file(file, [](const Document& document) {
    Listing listing;
    for (const auto& [path, entry] : document.at("files").get_ref<const Document::object_t&>()) {
      const bool is_large = entry.contains("lfs_sha256");
      add_file(listing, path, entry.at("size"), text_of(entry.at(is_large ? "lfs_sha256" : "blob_id")),
               is_large);
    }
    return listing;
  });
}

std::set<std::string> read_shard_names(const std::filesystem::path& index) {
  return interpret_file(index, [&](const Document& document) {
    std::set<std::string> names;
    for (const Document& shard : document.at("weight_map")) names.insert(confined(text_of(shard)));
    if (names.empty()) fail("{} names no weights", index.string());
    return names;
  });
}

std::string read_obstacle(const std::filesystem::path& config) {
  return interpret_file(config, [](const Document& document) -> std::string {
    if (!document.contains("model_type")) return "its config.json has no model_type";
    if (const std::string& type = text_of(document.at("model_type")); !is_known_architecture(type))
      return fmt::format("the architecture {} is not supported", printable(type));
    return "";
  });
}

}  // namespace turing::hub
