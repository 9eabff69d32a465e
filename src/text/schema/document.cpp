#include "text/schema/document.hpp"

#include <charconv>
#include <nlohmann/json.hpp>

#include "base/error.hpp"
#include "base/text.hpp"
#include "text/tokenizer/utf8.hpp"

namespace turing::schema {
namespace {

std::string_view text_of(const Json& object, const char* key) {
  const auto found = object.find(key);
  return found != object.end() && found->is_string() ? std::string_view(found->get_ref<const std::string&>())
                                                     : "";
}

std::string percent_decoded(std::string_view text) {
  std::string decoded;
  for (size_t index = 0; index < text.size(); ++index) {
    uint8_t byte = text[index];
    const char* digits = text.data() + index + 1;
    if (byte == '%' && index + 2 < text.size() &&
        std::from_chars(digits, digits + 2, byte, 16).ptr == digits + 2)
      index += 2;
    decoded += static_cast<char>(byte);
  }
  return decoded;
}

}  // namespace

Document::Document(const Json& root) : root_(root) {
  index(root, nullptr);
  is_before_2019_ = text_of(root, "$schema").find("/draft-0") != std::string_view::npos;
}

void Document::index(const Json& value, const Json* parent) {
  if (size() == kMaxSchemaValues) fail("the schema holds more than {} values", kMaxSchemaValues);
  parents_.emplace(&value, parent);
  if (!value.is_structured()) return;
  if (const std::string_view anchor = text_of(value, "$anchor"); !anchor.empty())
    names_.emplace(fmt::format("#{}", anchor), &value);
  for (const char* key : {"$id", "id"}) {
    std::string_view id = text_of(value, key);
    if (id.ends_with('#')) id.remove_suffix(1);
    if (!id.empty()) names_.emplace(id, &value);
  }
  if (const std::string_view id = text_of(value, "$id"); !id.empty() && id.find('#') == id.npos)
    bases_.insert(&value);
  for (const Json& child : value) index(child, &value);
}

const Json* Document::resolve(const Json& from, std::string_view reference) {
  const auto named = [&](std::string_view name) {
    const auto found = names_.find(std::string(name));
    return found == names_.end() ? nullptr : found->second;
  };
  const size_t hash = std::min(reference.find('#'), reference.size());
  const std::string_view fragment = reference.substr(hash);
  const Json* base = hash == 0 ? &from : named(reference.substr(0, hash));
  if (base == nullptr) return nullptr;
  if (fragment.size() > 1 && fragment[1] != '/') return named(fragment);
  while (hash == 0 && base != &root_ && !bases_.contains(base)) base = parents_.at(base);
  const std::string pointer = percent_decoded(fragment.substr(fragment.empty() ? 0 : 1));
  const Json* target = follow(base, pointer);
  // Many schemas give `$id`s to their parts, and still point from the root.
  return target != nullptr || hash > 0 ? target : follow(&root_, pointer);
}

const Json* Document::follow(const Json* value, std::string_view pointer) {
  while (!pointer.empty()) {
    if (!value->is_structured()) return nullptr;
    const std::string_view step = pointer.substr(1, pointer.find('/', 1) - 1);
    pointer.remove_prefix(step.size() + 1);
    auto& members = members_[value];
    if (members.empty()) {
      for (const auto& member : value->items()) members.emplace(member.key(), &member.value());
    }
    const auto found =
        members.find(tokenizer::replace_all(tokenizer::replace_all(step, "~1", "/"), "~0", "~"));
    if (found == members.end()) return nullptr;
    value = found->second;
  }
  return value;
}

std::string Document::path_of(const Json& value) const {
  const Json* parent = parents_.at(&value);
  if (parent == nullptr) return "#";
  for (const auto& member : parent->items()) {
    if (&member.value() == &value) return fmt::format("{}/{}", path_of(*parent), printable(member.key()));
  }
  abort_on_broken("a value is among its parent's");
}

}  // namespace turing::schema
