// Runs a prompt with tiles through an engine, and writes each of the reply's greedy tokens as a line: the
// likeliest tokens, each with its log-probability.
#include <fmt/format.h>

#include <iostream>

#include "base/file.hpp"
#include "base/platform.hpp"
#include "compute/cpu/cpu_backend.hpp"
#include "compute/cuda/cuda_backend.hpp"
#include "engine/fake_engine.hpp"
#include "formats/checkpoint.hpp"
#include "hub/hub.hpp"

namespace {

using namespace turing;

// Standard input has the prompt's length and its tokens, then "POSITION WIDTH HEIGHT FILE" for each tile.
Request read_request() {
  Request request{.sampling = {.temperature = 0}, .max_tokens = 4, .logprobs = kMaxLogprobs};
  size_t length = 0;
  std::cin >> length;
  request.prompt.resize(length);
  for (Token& token : request.prompt) std::cin >> token;
  Tile tile{};
  std::string path;
  for (int position = 0; std::cin >> position >> tile.pixels.width >> tile.pixels.height >> path;) {
    const std::string bytes = read_file(path, 1 << 24);
    tile.pixels.rgb.assign(bytes.begin(), bytes.end());
    ++tile.digest[0];
    request.tiles.push_back({position, std::make_shared<Tile>(tile)});
  }
  return request;
}

void run(const std::vector<std::string>& args) {
  if (args.size() != 4) fail("usage: vision_probe MODEL reference|cpu|cuda QUANT ROWS_A_STEP");
  const auto checkpoint = hub::open(args[0], args[2]);
  const auto backend = args[1] == "cpu"    ? make_cpu_backend(usable_cores())
                       : args[1] == "cuda" ? make_cuda_backend()
                                           : make_reference_backend();
  const auto model = load_model(*checkpoint, *backend);
  const FakeTokenizer tokenizer;
  const int context = model->info().context;
  Engine engine(*model, *backend, tokenizer, {std::stoi(args[3]), 1, 1, context},
                {pages_for(context), 0, model->info().state_bytes > 0 ? 1 : 0});
  engine.submit(read_request());
  while (!engine.idle()) {
    for (const Event& event : engine.step()) {
      if (const auto* failed = event.as<Failed>()) fail("{}", failed->message);
      const auto* sampled = event.as<Sampled>();
      if (sampled == nullptr || !sampled->score) continue;
      for (const auto [token, logprob] : sampled->score->likeliest) fmt::print("{} {} ", token, logprob);
      fmt::print("\n");
    }
  }
}

}  // namespace

int main(int argc, char** argv) {
  try {
    run({argv + 1, argv + argc});
  } catch (const Error& error) {
    fmt::print(stderr, "{}\n", error.what());
    return 1;
  }
}
