#include "hub/gguf_files.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>

#include "base/error.hpp"
#include "base/file.hpp"
#include "formats/gguf_names.hpp"
#include "hub/projectors.hpp"
#include "hub/spelling.hpp"

namespace turing::hub {
namespace {

// File types that the loader may be able to read, in the order in which they are the default. The file's
// header decides. New ones go last, so that a name goes on meaning the file that people already have.
constexpr std::array<std::string_view, 43> kRunnableTypes{kDefaultGgufType,
                                                          "Q4_K",
                                                          "Q4_K_L",
                                                          "Q4_0",
                                                          "Q8_0",
                                                          "Q6_K",
                                                          "Q6_K_L",
                                                          "Q6_K_XL",
                                                          "Q8_K_XL",
                                                          "Q5_0",
                                                          "Q4_K_S",
                                                          "BF16",
                                                          "F16",
                                                          "FP16",
                                                          "F32",
                                                          "FP32",
                                                          "Q4",
                                                          "Q8",
                                                          "Q6",
                                                          "",
                                                          "Q4_K_XL",
                                                          "Q5_K_M",
                                                          "Q5_K",
                                                          "Q5_K_L",
                                                          "Q5_K_XL",
                                                          "Q5_K_S",
                                                          "Q5_1",
                                                          "Q4_1",
                                                          "IQ4_NL",
                                                          "IQ4_XS",
                                                          "MXFP4",
                                                          "Q3_K_L",
                                                          "Q3_K_XL",
                                                          "Q3_K_M",
                                                          "Q3_K",
                                                          "Q3_K_S",
                                                          "Q2_K_L",
                                                          "Q2_K_XL",
                                                          "Q2_K",
                                                          "Q2_K_S",
                                                          "Q5",
                                                          "Q3",
                                                          "Q2"};

constexpr std::string_view kExtension = ".GGUF";
constexpr std::string_view kPartPattern = "-#####-OF-#####";
constexpr int kMaxParts = 1000;
constexpr size_t kMaxTagsShown = 40;

bool is_separator(char c) { return !is_letter(c) && !is_digit(c); }

bool is_type_start(std::string_view word) {
  for (const std::string_view letters : {"Q", "IQ", "TQ", "F", "BF", "FP", "MXFP", "NVFP"}) {
    if (!word.starts_with(letters)) continue;
    const std::string_view bits = word.substr(letters.size());
    if (letters.ends_with('Q') ? bits.size() == 1 && is_digit(bits[0])
                               : bits == "4" || bits == "8" || bits == "16" || bits == "32")
      return true;
  }
  return false;
}

// N for a stem that ends in -0000K-of-0000N, else 0.
int part_count(std::string_view stem) {
  if (stem.size() < kPartPattern.size()) return 0;
  const std::string_view ending = stem.substr(stem.size() - kPartPattern.size());
  const auto fits = [](char c, char pattern) { return pattern == '#' ? is_digit(c) : c == pattern; };
  if (!std::equal(ending.begin(), ending.end(), kPartPattern.begin(), fits)) return 0;
  return std::stoi(std::string(ending.substr(ending.rfind('-') + 1)));
}

std::vector<std::string> part_names(std::string path, int count) {
  if (count == 0) return {path};
  if (count > kMaxParts) fail("{} is one of {} parts; the limit is {}", path, count, kMaxParts);
  const size_t number_at = path.size() - kExtension.size() - kPartPattern.size() + 1;
  std::vector<std::string> parts;
  for (int part = 1; part <= count; ++part)
    parts.push_back(path.replace(number_at, 5, fmt::format("{:05}", part)));
  return parts;
}

template <class Test>
std::vector<const GgufModel*> filter(std::span<const GgufModel> models, const Test& test) {
  std::vector<const GgufModel*> found;
  for (const GgufModel& model : models)
    if (test(model)) found.push_back(&model);
  return found;
}

// Some repositories hold one model both whole and split.
std::vector<const GgufModel*> of_type(std::span<const GgufModel> models, std::string_view type) {
  auto found = filter(models, [&](const GgufModel& model) { return model.type == type; });
  if (found.size() == 2 && found[0]->stem == found[1]->stem)
    return {found[found[1]->parts.size() < found[0]->parts.size()]};
  return found;
}

std::string show_tags(std::span<const GgufModel> models, std::span<const GgufModel* const> shown) {
  std::vector<std::string> tags;
  for (const GgufModel* model : shown.first(std::min(shown.size(), kMaxTagsShown)))
    tags.push_back(tag_of(models, *model));
  return fmt::format("{}{}", fmt::join(tags, ", "), shown.size() > kMaxTagsShown ? ", ..." : "");
}

}  // namespace

GgufName split_gguf_name(std::string_view name) {
  constexpr size_t kLongestSuffix = 3;  // IQ2_XXS
  std::string stem = upper(name);
  if (stem.ends_with(kExtension)) stem.resize(stem.size() - kExtension.size());
  if (part_count(stem) > 0) stem.resize(stem.size() - kPartPattern.size());
  GgufName split;
  bool is_in_type = false;
  for (size_t start = 0; start < stem.size();) {
    const size_t end = std::find_if(stem.begin() + start, stem.end(), is_separator) - stem.begin();
    const std::string word = stem.substr(start, end - start);
    is_in_type = is_in_type && stem[start - 1] == '_' && !word.empty() && word.size() <= kLongestSuffix;
    if (is_in_type) {
      split.type.append("_").append(word);
    } else if (is_type_start(word)) {
      split.type = word;
      is_in_type = true;
    } else if (!word.empty()) {
      split.words.push_back(word);
    }
    start = end + 1;
  }
  return split;
}

std::vector<GgufModel> gguf_models(const Listing& listing) {
  std::vector<GgufModel> models;
  std::set<std::pair<std::string, int>> seen;
  for (const auto& [path, file] : listing) {
    std::string stem = upper(path);
    if (!stem.ends_with(kExtension) || is_projector_name(path)) continue;
    stem.resize(stem.size() - kExtension.size());
    const int count = part_count(stem);
    if (count > 0) stem.resize(stem.size() - kPartPattern.size());
    const std::string type = split_gguf_name(path).type;
    if (type.empty() && stem.find("IMATRIX") != std::string::npos) continue;
    if (seen.emplace(path.substr(0, stem.size()), count).second)
      models.push_back({stem, type, part_names(path, count)});
  }
  return models;
}

bool is_runnable(const GgufModel& model) { return std::ranges::count(kRunnableTypes, model.type) > 0; }

// Writers put the architecture first by custom. A file that starts otherwise is left for the loader to judge.
void expect_known_architecture(const std::filesystem::path& file, std::string_view origin) {
  using namespace std::string_view_literals;
  constexpr uint64_t kGgufOpeningBytes = 256;
  constexpr size_t kFirstKeyAt = 24;
  constexpr auto kKeyAndType = "\x14\0\0\0\0\0\0\0general.architecture\x08\0\0\0"sv;
  constexpr size_t kLengthAt = kFirstKeyAt + kKeyAndType.size();

  const File reader(file);
  if (reader.size() < kGgufOpeningBytes) return;
  std::string opening(kGgufOpeningBytes, '\0');
  reader.read(0, std::as_writable_bytes(std::span(opening)));
  if (!opening.starts_with("GGUF") || opening.compare(kFirstKeyAt, kKeyAndType.size(), kKeyAndType) != 0)
    return;
  const std::string name =
      opening.substr(kLengthAt + sizeof(uint64_t), static_cast<uint8_t>(opening[kLengthAt]));
  for (const auto& architecture : gguf_names::kArchitectures)
    if (architecture.name.stored == name) return;
  fail("{} cannot run: the architecture {} is not supported", origin, printable(name));
}

std::vector<const GgufModel*> match_tag(std::span<const GgufModel> models, std::string_view tag) {
  const std::string wanted = upper(tag);
  const auto with_part = [&](const auto& test) {
    return filter(models,
                  [&](const GgufModel& it) { return std::any_of(it.parts.begin(), it.parts.end(), test); });
  };
  auto found = with_part([&](const std::string& path) { return path == tag; });
  if (found.empty())
    found = with_part([&](const std::string& path) { return upper("/" + path).ends_with("/" + wanted); });
  if (found.empty()) found = of_type(models, wanted);
  if (found.empty())  // a longer ending, such as UD-Q4_K_XL
    found = filter(models, [&](const GgufModel& it) { return ("-" + it.stem).ends_with("-" + wanted); });
  return found;
}

std::string tag_of(std::span<const GgufModel> models, const GgufModel& model) {
  const bool is_unique = !model.type.empty() && of_type(models, model.type) == std::vector{&model};
  return is_unique ? model.type : model.parts.front();
}

const GgufModel& choose_gguf(std::span<const GgufModel> models, const ModelName& name) {
  const auto all = filter(models, [](const GgufModel&) { return true; });
  const auto runnable = filter(models, is_runnable);
  if (is_projector_name(name.tag))
    fail("{} is a vision projector, which comes with its model; use the model's tag", printable(name.tag));
  if (models.empty()) fail("{} has no GGUF model for the tag {}", name.repository, printable(name.tag));
  if (runnable.empty())
    fail("{} has only unsupported GGUF types: {}", name.repository, show_tags(models, all));

  std::vector<const GgufModel*> found;
  if (!name.tag.empty()) found = match_tag(models, name.tag);
  for (const std::string_view type : kRunnableTypes)
    if (name.tag.empty() && found.empty()) found = of_type(models, type);

  if (found.empty())
    fail("{} has no tag {}; it has {}", name.repository, printable(name.tag), show_tags(models, all));
  if (found.size() > 1)
    fail("{} could be several files; use one as the tag: {}", name.text(), show_tags(models, found));
  if (!is_runnable(*found.front()))
    fail("the GGUF type {} is not supported; {} also has {}", found.front()->type, name.repository,
         show_tags(models, runnable));
  return *found.front();
}

}  // namespace turing::hub
