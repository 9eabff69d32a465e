#include "cli/author.hpp"

#include <algorithm>

#include "base/platform.hpp"
#include "cli/contenders.hpp"
#include "cli/stage.hpp"
#include "models/transformer.hpp"

namespace turing::cli {
namespace {

constexpr int kContext = 1024;
constexpr int kSequences = 32;

Placement place_author(const ModelInfo& info, RuntimeOptions options, int64_t other_bytes) {
  options.context = std::min(kContext, info.context);
  options.sequences = kSequences;
  options.deterministic = !(info.vision && info.vision->sees_both_ways);  // which would keep that off a GPU
  const int64_t free = available_memory();
  if (other_bytes >= free)
    fail("this --effort needs {} beside the model, but {} is free", format_bytes(other_bytes),
         format_bytes(free));
  options.host_memory = free - other_bytes;
  if (Placement placement = place(info, options); placement.device != Device::kCpu) return placement;
  options.device = Device::kCpu;
  options.memory = std::min(options.memory > 0 ? options.memory : free, free - other_bytes);
  return place(info, options);
}

bool can_chat(const Prompter& prompter) {
  if (prompter.chat_template().empty()) return false;
  try {
    ask_in_chat(prompter, std::vector<std::string>(3, "Hello."));
    return true;
  } catch (const Error& error) {
    tell(fmt::format("the model will continue texts, since it cannot chat: {}", error.what()));
    return false;
  }
}

}  // namespace

OwnText write_own_text(ModelFiles files, const RuntimeOptions& options, drafter::CorpusSize size,
                       int64_t other_bytes) {
  const ModelInfo& info = files.info;
  const Placement placement = place_author(info, options, other_bytes);
  const Prompter prompter(std::move(files.text), files.defaults, placement.cache.context, files.preset);
  const std::unique_ptr<Model> model =
      load_split_model(*files.checkpoint, *placement.backend, placement.host_share);
  OwnText text{.final_gain = std::vector<float>(info.width)};
  placement.backend->download(text.final_gain, model->transformer()->final_norm.weight);
  const bool chats = can_chat(prompter);
  text.corpus = drafter::write_corpus(
      {*model, *placement.backend, prompter.tokenizer(), step_limits(info, kSequences, placement),
       placement.cache.pages, placement.scheduling, placement.shared, chats,
       [&](std::span<const std::string> turns, bool may_think) {
         return chats ? ask_in_chat(prompter, turns, may_think) : prompter.complete(turns.front());
       }},
      size, Stage(fmt::format("the model writes {} tokens", size.tokens())));
  return text;
}

}  // namespace turing::cli
