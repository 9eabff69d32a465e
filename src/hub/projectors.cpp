#include "hub/projectors.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <filesystem>
#include <set>
#include <tuple>

#include "hub/gguf_files.hpp"
#include "hub/hub.hpp"
#include "hub/spelling.hpp"

namespace turing::hub {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kMark = "MMPROJ";
// Words that tell a model's files apart, or nothing at all.
constexpr std::string_view kIdleWords[] = {kMark, "GGML", "GGUF", "I1", "IMAT", "MODEL", "UD"};
constexpr std::string_view kBestTypes[] = {"F16", "BF16", "F32", "Q8_0"};

// What a file's name says of its model.
struct Title {
  explicit Title(const fs::path& path) : name(split_gguf_name(path.filename().string())) {
    std::erase_if(name.words,
                  [](const std::string& word) { return std::ranges::count(kIdleWords, word) > 0; });
    text = fmt::format("{}", fmt::join(name.words, ""));
  }

  bool covers(const Title& other) const {
    return std::ranges::all_of(
        other.name.words, [&](const std::string& word) { return std::ranges::count(name.words, word) > 0; });
  }

  GgufName name;
  std::string text;
};

}  // namespace

fs::path home_of(const fs::path& path) {
  const Title folder(path.parent_path());
  return !folder.name.type.empty() && folder.text.empty() ? path.parent_path().parent_path()
                                                          : path.parent_path();
}

fs::path namesake_projector(fs::path model) {
  return model.replace_filename("mmproj-" + model.filename().string());
}

bool is_projector_name(std::string_view path) {
  const std::string name = upper(fs::path(path).filename().string());
  return name.ends_with(".GGUF") && name.find(kMark) != std::string::npos;
}

ProjectorChoice choose_projector(const Listing& listing, const std::string& model) {
  const fs::path home = home_of(model);
  const std::string namesake = namesake_projector(model);
  if (listing.contains(namesake)) return {namesake};

  const Title own(model);
  std::vector<Title> others;  // that have no projector of their own
  std::set<std::string> owned;
  for (const GgufModel& other : gguf_models(listing)) {
    const std::string& path = other.parts.front();
    if (const std::string its_own = namesake_projector(path); listing.contains(its_own)) {
      owned.insert(its_own);
    } else if (Title title(path); home_of(path) == home && title.text != own.text) {
      others.push_back(std::move(title));
    }
  }
  ProjectorChoice choice;
  std::tuple<bool, bool, size_t, ptrdiff_t> best;
  for (const auto& [path, file] : listing) {
    if (!is_projector_name(path) || home_of(path) != home) continue;
    const Title title(path);
    const bool is_same = !title.text.empty() && title.text == own.text;
    if (!is_same && !own.covers(title)) continue;
    const auto is_rival = [&](const Title& other) { return other.text == title.text || other.covers(title); };
    if (!is_same && (owned.contains(path) || std::ranges::any_of(others, is_rival))) {
      choice.doubt = path;
      continue;
    }
    // Quantising a model beside its source must not change the source's encoder.
    const bool is_rounded_for_another =
        owned.contains(path) && !title.name.type.ends_with("F16") && title.name.type != "F32";
    const std::tuple rank{!is_rounded_for_another, is_same, title.text.size(),
                          std::end(kBestTypes) - std::ranges::find(kBestTypes, title.name.type)};
    if (choice.path.empty() || rank > best) choice.path = path, best = rank;
  }
  return choice;
}

}  // namespace turing::hub
