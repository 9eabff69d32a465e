#pragma once

#include <cstdint>
#include <limits>
#include <optional>
#include <string>
#include <vector>

#include "runtime/runtime.hpp"

namespace turing::server {
struct ServerOptions;
}

// Each command and its flags. A command prints its result, or throws.
namespace turing::cli {

struct ModelFlags {
  std::string name;
  std::string quant;
  RuntimeOptions runtime;
  std::string projector;
};

// What is absent comes from the model's own generation settings.
struct ReplyFlags {
  std::optional<float> temperature;
  std::optional<int> top_k;
  std::optional<float> top_p;
  std::optional<float> min_p;
  std::optional<float> repetition_penalty;
  std::optional<float> presence_penalty;
  std::optional<float> frequency_penalty;
  std::map<int64_t, float> logit_bias;
  std::optional<uint64_t> seed;
  std::optional<int> max_tokens;
  std::vector<std::string> stop;
  std::optional<int> logprobs;
};

struct RunFlags {
  ModelFlags model;
  std::optional<std::string> prompt;
  std::optional<std::string> system;
  std::vector<std::string> images;  // their files
  bool raw = false;
  std::optional<std::string> schema;  // its file
  Thinking thinking;
  ReplyFlags reply;
  bool has_stats = false;
};

struct EmbedFlags {
  ModelFlags model;
  std::vector<std::string> texts;
  std::vector<std::string> images;  // their files
  std::optional<std::string> output;
  bool truncates = false;
};

struct BenchFlags {
  ModelFlags model;
  int prompt_tokens = 512;
  int tokens = 64;
  std::vector<int> sequences{1, 4};
  int depth = 0;
  int repeats = 3;
  bool json = false;
};

struct PerplexityFlags {
  ModelFlags model;
  std::string text;
  std::optional<std::string> baseline;
  int chunks = std::numeric_limits<int>::max();
  bool json = false;
};

struct PlanFlags {
  ModelFlags model;
  bool serves = false;
  int64_t ram = 0;  // of another machine; 0 for this one
  int64_t vram = 0;
  // In bytes a second. What is absent is measured on this machine where it can be, and else assumed.
  std::optional<double> vram_bandwidth;
  std::optional<double> ram_bandwidth;
  std::optional<double> link_bandwidth;
  std::optional<double> disk_bandwidth;
};

struct ConvertFlags {
  ModelFlags model;
  std::string output;
  std::optional<std::string> calibration;  // its file
  int chunks = 64;
};

struct CalibrateFlags {
  ModelFlags model;
  std::string output;
  double effort = 1;
};

void run(const RunFlags& flags);
void embed(const EmbedFlags& flags);
void serve(server::ServerOptions options);
void pull(const std::string& name);
void list();
void remove(const std::vector<std::string>& names);
void show(const ModelFlags& flags);
void plan(const PlanFlags& flags);
void convert(const ConvertFlags& flags);
void calibrate(const CalibrateFlags& flags);
void bench(const BenchFlags& flags);
void eval_perplexity(const PerplexityFlags& flags);

}  // namespace turing::cli
