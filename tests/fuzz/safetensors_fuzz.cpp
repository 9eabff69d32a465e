// Parts: config.json, generation_config.json, the shards' index and the weights. Weights that open with
// a brace are only a header, and get their length and data here, so that a mutation may change its size.
#include "fuzz/fuzz.hpp"
#include "fuzz/run_model.hpp"

void turing::fuzz::consume(std::string_view input) {
  constexpr size_t kDataBytes = 1 << 15;
  const TemporaryFolder folder;
  folder.write("config.json", take_part(input));
  if (const auto generation = take_part(input); !generation.empty())
    folder.write("generation_config.json", generation);
  const std::string_view index = take_part(input);
  if (!index.empty()) folder.write("model.safetensors.index.json", index);

  std::string weights(input);
  if (input.starts_with('{')) {
    const uint64_t length = input.size();
    weights.insert(0, reinterpret_cast<const char*>(&length), sizeof length).append(kDataBytes, '\x2c');
  }
  folder.write(index.empty() ? "model.safetensors" : "shard", weights);
  run_model(folder.path());
}
