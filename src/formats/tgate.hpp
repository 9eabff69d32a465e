#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "formats/checkpoint.hpp"

// Our own single file. docs/tgate.md specifies it, and every later release must read what this one writes.
namespace turing::tgate {

inline constexpr std::string_view kExtension = ".tgate";
// What follows the header's length in every file that we write.
inline constexpr std::string_view kOpening = R"({"__metadata__":{"format":"tgate",)";
inline constexpr int kVersion = 1;
inline constexpr uint64_t kPanelAlignment = 64;

// The sections, with which the names of entries start.
inline constexpr std::string_view kWeights = "weights/";
inline constexpr std::string_view kText = "text/";
inline constexpr std::string_view kFitted = "fitted/";
// A multi-token head is optional, as fitted data is, so it lies where the first release passes over it.
inline constexpr std::string_view kHead = "fitted/multi-token-head/";
inline constexpr std::string_view kPadding = "padding/";

// Entries that are what safetensors says they are: vectors and files.
inline constexpr std::string_view kPlainLayout = "plain";
// The text file of a model whose vocabulary is GGUF's.
inline constexpr const char* kGgufFields = "fields.gguf";

// By its name or by its first bytes.
bool is_tgate(const std::filesystem::path& path);

CheckpointContents read(const std::filesystem::path& path);

// The records that the header holds beside the settings.
Settings record_of(const GenerationSettings& generation);
Settings record_of(const Readout& readout);

}  // namespace turing::tgate
