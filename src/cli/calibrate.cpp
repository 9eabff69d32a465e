#include <cmath>
#include <nlohmann/json.hpp>

#include "base/error.hpp"
#include "cli/commands.hpp"
#include "cli/protected_files.hpp"
#include "cli/short_name.hpp"
#include "cli/terminal.hpp"
#include "convert/tgate_writer.hpp"
#include "fit/drafter/corpus.hpp"
#include "fit/drafter/fit.hpp"
#include "formats/tgate.hpp"
#include "models/heads/head.hpp"
#include "models/transformer.hpp"

namespace turing::cli {
namespace {

namespace fs = std::filesystem;

constexpr int kScripts = 640;  // at an effort of 1
constexpr int kHeldOutOneIn = 25;
constexpr int kContext = 1024;
constexpr int kLeastContext = 16;
constexpr int kSequences = 32;

// A status line, and on every tenth of the way a line that stays.
class Stage {
 public:
  explicit Stage(std::string name) : name_(std::move(name)) { tell(name_); }

  void show(double share) {
    const int percent = static_cast<int>(100 * share), last = std::exchange(percent_, percent);
    if (percent == last) return;
    const double minutes = (steady_seconds() - start_) / 60;
    const std::string line =
        fmt::format("{}: {}%, about {:.0f} min left", name_, percent, minutes / share - minutes);
    (percent / 10 > last / 10 && minutes > 0.1 ? tell : show_status)(line);
  }

 private:
  std::string name_;
  double start_ = steady_seconds();
  int percent_ = 0;
};

FittedKinds kinds_to_keep(const Checkpoint& checkpoint) {
  FittedKinds kept;
  for (const auto& [kind, read] : checkpoint.fitted()) {
    if (kind == kBlockDrafterKind) continue;
    if (checkpoint.quant_mix() != nullptr)
      fail("the model's {} was fitted to weights that --quant would change; use turing convert first",
           printable(kind));
    kept.emplace(kind, read());
  }
  return kept;
}

// Leaves `other_bytes` of the host's memory alone.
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

Request chat(const Prompter& prompter, std::span<const std::string> turns, bool may_think) {
  Json messages = Json::array();
  for (const std::string& turn : turns)
    messages.push_back({{"role", messages.size() % 2 == 0 ? "user" : "assistant"}, {"content", turn}});
  Demands demands;
  if (!may_think && prompter.reasons()) demands.thinking.enabled = false;
  return prompter.chat({messages}, demands);
}

bool can_chat(const Prompter& prompter) {
  if (prompter.chat_template().empty()) return false;
  try {
    chat(prompter, std::vector<std::string>(3, "Hello."), false);
    return true;
  } catch (const Error& error) {
    tell(fmt::format("the model will continue texts, since it cannot chat: {}", error.what()));
    return false;
  }
}

// Takes `files.text`, since a .tgate keeps only the files that it was built from.
BlockWeights fit_block_drafter(ModelFiles& files, const CalibrateFlags& flags, int threads) {
  const ModelInfo& info = files.info;
  const int scripts = static_cast<int>(std::ceil(kScripts * flags.effort));
  const drafter::CorpusSize size{scripts, std::clamp(scripts / kHeldOutOneIn, 1, 64)};
  const drafter::Recipe recipe = drafter::recipe_for(info);
  const auto matrix_of = [&](const MatrixUse& use) {
    return files.checkpoint->tensors().at(use.tensor).matrix();
  };
  drafter::TokenWeights tokens{matrix_of(embedding_of(info)), matrix_of(head_of(info)),
                               std::vector<float>(info.width)};
  drafter::Corpus corpus;
  {
    const Placement placement =
        place_author(info, flags.model.runtime, drafter::fit_bytes(info, recipe, size.tokens()));
    const Prompter prompter(std::exchange(files.text, {}), files.defaults, placement.cache.context,
                            files.preset);
    const std::unique_ptr<Model> model =
        load_split_model(*files.checkpoint, *placement.backend, placement.host_share);
    placement.backend->download(tokens.gain, model->transformer()->final_norm.weight);
    const bool chats = can_chat(prompter);
    Stage stage(fmt::format("the model writes {} tokens", size.tokens()));
    corpus = drafter::write_corpus(
        {*model, *placement.backend, prompter.tokenizer(), step_limits(info, kSequences, placement),
         placement.cache.pages, placement.scheduling, placement.shared, chats,
         [&](std::span<const std::string> turns, bool may_think) {
           return chats ? chat(prompter, turns, may_think) : prompter.complete(turns.front());
         }},
        size, [&](double share) { stage.show(share); });
  }
  Stage stage("fitting the drafter");
  return drafter::fit_drafter(corpus, tokens, recipe, threads, [&](double share) { stage.show(share); });
}

}  // namespace

void calibrate(const CalibrateFlags& flags) {
  if (lower(fs::path(flags.output).extension().string()) != tgate::kExtension)
    fail("only a .tgate can hold fitted data, and {} does not end in that", flags.output);
  ModelFiles files =
      open_model(flags.model.name, flags.model.quant, download_progress(), flags.model.projector);
  if (files.info.task != Task::kGenerate) fail("only a model that writes text has a use for a drafter");
  if (files.info.context < kLeastContext)
    fail("the model's context is {} tokens, but a drafter's fit needs {}", files.info.context, kLeastContext);
  FittedKinds fitted = kinds_to_keep(*files.checkpoint);

  // A .tgate may be replaced by one that holds all of it.
  const bool keeps_all = !is_directory(files.path) && tgate::is_tgate(files.path) &&
                         flags.model.quant.empty() && flags.model.projector.empty() &&
                         files.preset.image_obstacle.empty() &&
                         head_obstacle(*files.checkpoint, files.info).empty();
  AtomicFile file(flags.output,
                  keeps_all ? std::vector<fs::path>() : inputs_of(*files.checkpoint, {files.path}));
  const drafter::Recipe recipe = drafter::recipe_for(files.info);
  file.reserve(files.info.weight_bytes + int64_t{2} * recipe.shape.rank * files.info.vocabulary);

  const int threads = flags.model.runtime.threads > 0 ? flags.model.runtime.threads : usable_cores();
  const BlockWeights weights = fit_block_drafter(files, flags, threads);
  const std::string name = short_name(flags.model.name);
  fitted.emplace(kBlockDrafterKind, store_block_drafter(weights, *files.checkpoint, files.info, name));
  const auto on_progress = [&](double share) {
    show_status(fmt::format("{:3.0f}% of {}", 100 * share, flags.output));
  };
  write_tgate(
      {files.path, *files.checkpoint, files.text, files.modelfile, threads, on_progress, name, &fitted},
      file);
  file.commit();
  print(fmt::format("wrote {}: {}\ndrafter: {}\n", flags.output,
                    format_bytes(static_cast<int64_t>(fs::file_size(flags.output))), weights.describe()));
}

}  // namespace turing::cli
