#include "hub/name.hpp"

#include <filesystem>

#include "base/error.hpp"
#include "hub/spelling.hpp"

namespace turing::hub {
namespace {

constexpr size_t kMaxNamePart = 96;
constexpr size_t kNowhere = std::string_view::npos;

bool drop_prefix(std::string_view& text, std::string_view prefix) {
  if (!text.starts_with(prefix)) return false;
  text.remove_prefix(prefix.size());
  return true;
}

// Cuts off and returns what precedes the first of `separators`.
std::string_view take_until(std::string_view& text, std::string_view separators) {
  const std::string_view taken = text.substr(0, text.find_first_of(separators));
  text.remove_prefix(taken.size());
  return taken;
}

bool drop_host(std::string_view& text) {
  std::string_view rest = text;
  if (!drop_prefix(rest, "https://")) drop_prefix(rest, "http://");
  // "huggingface" is an organisation too, so it is a prefix only before a whole id.
  const std::string_view id = rest.substr(0, rest.find_first_of(":@"));
  const bool dropped = drop_prefix(rest, "hf.co/") || drop_prefix(rest, "huggingface.co/") ||
                       (std::count(id.begin(), id.end(), '/') == 2 && drop_prefix(rest, "huggingface/"));
  if (dropped) text = rest;
  return dropped;
}

// "--" separates the parts in the cache's folder names.
bool is_name_part(std::string_view part) {
  const auto is_word = [](char c) { return is_letter(c) || is_digit(c) || c == '_'; };
  return !part.empty() && part.size() <= kMaxNamePart && is_word(part.front()) && is_word(part.back()) &&
         std::all_of(part.begin(), part.end(), [&](char c) { return is_word(c) || c == '-' || c == '.'; }) &&
         part.find("--") == kNowhere && part.find("..") == kNowhere;
}

// What follows the repository in an address: nothing, tree/REVISION, or blob|resolve/REVISION/FILE.
bool read_page(std::string_view page, ModelName& name) {
  if (page.empty()) return true;
  if (!drop_prefix(page, "tree/") && !drop_prefix(page, "blob/") && !drop_prefix(page, "resolve/"))
    return false;
  name.revision = take_until(page, "/");
  drop_prefix(page, "/");
  if (upper(page).ends_with(".GGUF")) name.tag = page;  // any other file stands for its repository
  return is_confined(name.revision);
}

// :TAG and @REVISION, in either order.
bool read_suffixes(std::string_view suffixes, ModelName& name) {
  while (!suffixes.empty()) {
    std::string& field = suffixes.front() == ':' ? name.tag : name.revision;
    if (!field.empty()) return false;
    suffixes.remove_prefix(1);
    field = take_until(suffixes, ":@");
    if (!is_confined(field)) return false;
  }
  return true;
}

}  // namespace

std::string ModelName::text() const {
  return repository + (tag.empty() ? "" : ":") + tag + (revision.empty() ? "" : "@") + revision;
}

bool is_repository(std::string_view text) {
  const size_t slash = text.find('/');
  return slash != kNowhere && is_name_part(text.substr(0, slash)) && is_name_part(text.substr(slash + 1));
}

bool is_meant_as_path(std::string_view text) {
  if (drop_host(text) || text.find("://") != kNowhere) return false;
  const std::string_view id = take_until(text, ":@");
  if (!is_repository(id)) return true;
  if (!text.empty()) return false;
  const std::string spelled = upper(id);
  std::error_code unreadable;
  return spelled.ends_with(".GGUF") || spelled.ends_with(".TGATE") || spelled.ends_with(".SAFETENSORS") ||
         std::filesystem::is_directory(id.substr(0, id.find('/')), unreadable);
}

std::optional<ModelName> try_parse_name(std::string_view text) {
  std::string_view rest = text;
  const bool has_host = drop_host(rest);
  if (has_host) rest = take_until(rest, "?#");
  ModelName name;
  name.repository = take_until(rest, "/");
  if (drop_prefix(rest, "/")) name.repository.append("/").append(take_until(rest, "/:@"));
  const bool is_read = drop_prefix(rest, "/") ? has_host && read_page(rest, name) : read_suffixes(rest, name);
  if (!is_read || !is_repository(name.repository)) return std::nullopt;
  if (name.tag == "latest") name.tag.clear();
  return name;
}

ModelName parse_name(std::string_view text) {
  const std::optional<ModelName> name = try_parse_name(text);
  if (!name)
    fail("'{}' is not a Hugging Face model id, which looks like org/repo[:tag][@revision]", printable(text));
  return *name;
}

}  // namespace turing::hub
