// A whole file; or two parts, its header and its data, which are joined here so that a mutation may change
// the header's size.
#include "formats/tgate.hpp"
#include "fuzz/fuzz.hpp"
#include "fuzz/run_model.hpp"
#include "fuzz/use_tokenizer.hpp"
#include "models/block_network.hpp"

namespace turing::fuzz {
namespace {

void run_drafter(const Checkpoint& checkpoint) {
  const ModelInfo info = describe_model(checkpoint);
  const BlockWeights weights = read_block_drafter(checkpoint, &checkpoint, info);
  weights.describe();
  const auto backend = make_reference_backend();
  BlockNetwork network(weights, *backend, weights.trials.front().width);
  backend->reserve({1, 1, 1, 1});
  network.read_root(std::vector<float>(info.width, 1), std::vector{0, info.vocabulary - 1});
  network.read_child(1, 0, network.head_tokens().back());
}

}  // namespace
}  // namespace turing::fuzz

void turing::fuzz::consume(std::string_view input) {
  static const TemporaryFolder folder;
  std::string bytes(take_part(input));
  if (!input.empty()) {
    const uint64_t length = round_up(sizeof length + bytes.size(), tgate::kPanelAlignment) - sizeof length;
    bytes.resize(length, ' ');
    bytes.insert(0, reinterpret_cast<const char*>(&length), sizeof length).append(input);
  }
  const auto checkpoint = run_model(folder.write("model.tgate", bytes));
  if (has_block_drafter(*checkpoint)) run_drafter(*checkpoint);
  const Metadata* gguf = checkpoint->gguf_metadata();
  use_tokenizer(gguf != nullptr ? load_text_assets(*gguf) : load_text_assets(checkpoint->text_files()),
                "Hé low");
}
