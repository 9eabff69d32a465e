#include "formats/checkpoint.hpp"

#include <algorithm>

#include "formats/gguf_projector.hpp"
#include "formats/readers.hpp"
#include "formats/tgate.hpp"

namespace turing {

std::string Checkpoint::describe() const {
  std::map<std::string, double> counts;
  double total = 0;
  for (const auto& [name, tensor] : tensors()) {
    counts[tensor.stored.type_name] += static_cast<double>(tensor.stored.elements());
    total += static_cast<double>(tensor.stored.elements());
  }
  std::multimap<double, std::string, std::greater<>> shares;
  for (const auto& [type, count] : counts) shares.emplace(100 * count / total, type);

  std::string text = contents_.format;
  const auto vision = tensors().lower_bound("vision.");
  if (contents_.gguf_metadata && vision != tensors().end() && is_vision_name(vision->first)) {
    const std::filesystem::path& projector = vision->second.stored.file->path();
    if (projector != tensors().begin()->second.stored.file->path())
      text += " with " + printable(projector.filename().string());
  }
  const char* separator = ", ";
  for (const auto& [percent, type] : shares) {
    if (percent > 0.5) text += fmt::format("{}{} {:.0f}%", std::exchange(separator, " "), type, percent);
  }
  return mix_ == nullptr ? text : fmt::format("{}, loaded as {}", text, mix_->name);
}

const Metadata* Checkpoint::gguf_metadata() const {
  return contents_.gguf_metadata ? &*contents_.gguf_metadata : nullptr;
}

void Checkpoint::add_projector(const std::filesystem::path& mmproj) {
  turing::add_projector(contents_, read_gguf(mmproj));
}

void Checkpoint::drop_vision(std::string obstacle) { turing::drop_vision(contents_, std::move(obstacle)); }

void add_tensor(CheckpointContents& contents, const std::string& name, Tensor tensor) {
  if (!contents.tensors.emplace(name, std::move(tensor)).second)
    fail("tensor {} is stored twice", printable(name));
}

void erase_tensors(CheckpointContents& contents, std::string_view prefix) {
  auto at = contents.tensors.lower_bound(prefix);
  while (at != contents.tensors.end() && at->first.starts_with(prefix)) at = contents.tensors.erase(at);
}

void unless_stated(Settings& settings, const std::string& key, const Metadata::Value& value) {
  if (!settings.has(key)) settings.set(key, value);
}

std::string with_ending_respelled(std::string name, std::span<const Spelling> endings) {
  for (const auto& [stored, common] : endings) {
    if (name.ends_with(stored)) name.replace(name.size() - stored.size(), stored.size(), common);
  }
  return name;
}

GenerationSettings read_sampling(const Settings& settings) {
  const auto number = [&](std::string_view key, double most) {
    return settings.has(key) ? std::optional<float>(settings.number(key, 0, most)) : std::nullopt;
  };
  GenerationSettings sampling{.temperature = number("temperature", 100),
                              .top_p = number("top_p", 1),
                              .min_p = number("min_p", 1),
                              .repetition_penalty = number("repetition_penalty", 100)};
  if (!settings.flag("do_sample", true)) sampling.temperature = 0;
  if (settings.has("top_k")) sampling.top_k = std::max(0, settings.integer("top_k", -1, INT32_MAX));
  return sampling;
}

void add_end_tokens(GenerationSettings& generation, const std::vector<int64_t>& ids) {
  std::vector<Token>& tokens = generation.end_tokens;
  for (const int64_t id : ids) {
    if (id >= 0 && id <= INT32_MAX) tokens.push_back(static_cast<Token>(id));  // files write "none" as -1
  }
  std::sort(tokens.begin(), tokens.end());
  tokens.erase(std::unique(tokens.begin(), tokens.end()), tokens.end());
}

std::unique_ptr<Checkpoint> open_checkpoint(const std::filesystem::path& path, std::string_view quant) {
  const QuantMix* mix = quant.empty() ? nullptr : &find_quant_mix(quant);
  std::error_code unreadable;  // opening it as a file then says why
  const auto read = std::filesystem::is_directory(path, unreadable) ? read_hugging_face_folder
                    : tgate::is_tgate(path)                         ? tgate::read
                                                                    : read_gguf_checkpoint;
  return std::make_unique<Checkpoint>(read(path), mix);
}

}  // namespace turing
