#include <algorithm>

#include "base/error.hpp"
#include "base/file.hpp"
#include "cli/commands.hpp"
#include "cli/contenders.hpp"
#include "cli/input.hpp"
#include "cli/protected_files.hpp"
#include "cli/short_name.hpp"
#include "cli/terminal.hpp"
#include "convert/gguf_export.hpp"
#include "convert/mmproj_export.hpp"
#include "convert/tgate_writer.hpp"
#include "fit/calibration.hpp"
#include "models/heads/head.hpp"
#include "runtime/adapters.hpp"
#include "runtime/modelfile.hpp"

namespace turing::cli {
namespace {

namespace fs = std::filesystem;

constexpr int kChunkTokens = 512;

// At most `flags.chunks`, spread evenly over the text.
std::vector<Chunk> read_chunks(const ModelFiles& files, const ConvertFlags& flags) {
  const Tokenizer& tokenizer = *files.text.tokenizer;
  const std::vector<Token> tokens = encode_text(tokenizer, read_text_file(*flags.calibration));
  if (std::ssize(tokens) < kLeastCalibrationTokens)
    fail("{} has {} tokens, but calibration needs at least {}", *flags.calibration, tokens.size(),
         kLeastCalibrationTokens);
  std::vector<Chunk> all =
      cut_chunks(tokens, tokenizer.encode_prompt(""), std::min(kChunkTokens, files.info.context), INT32_MAX);
  std::vector<Chunk> chunks(std::min<size_t>(all.size(), flags.chunks));
  for (size_t i = 0; i < chunks.size(); ++i) chunks[i] = std::move(all[i * all.size() / chunks.size()]);
  if (chunks.size() < all.size())
    tell(fmt::format("calibrating on {} of the text's {} chunks; --chunks takes more", chunks.size(),
                     all.size()));
  return chunks;
}

void measure_importance_of(ModelFiles& files, const ConvertFlags& flags) {
  if (files.info.task != Task::kGenerate) fail("only models that write text can be calibrated");
  const auto is_searched = [&](const MatrixUse& use) {
    return is_quantised(use.type) && use.type != ElementType::kQ8_0 &&
           use.type != files.checkpoint->tensors().at(use.tensor).type();
  };
  if (std::ranges::none_of(files.info.matrices, is_searched))
    fail("--quant {} rounds nothing in this model to under 8 bits, so there is nothing to calibrate",
         flags.model.quant);

  if (files.info.experts.count > 0) tell("routed experts are rounded without calibration");

  const std::vector<Chunk> chunks = read_chunks(files, flags);
  const auto on_chunk = [&](int done) {
    show_status(fmt::format("calibrating: {} of {} chunks", done, chunks.size()));
  };
  // In 8 bits the model's inputs are all but the same, in half the memory and less time.
  std::unique_ptr<Checkpoint> runnable = hub::open(files.path, "Q8_0", hub::kNoProjector);
  RuntimeOptions options = flags.model.runtime;
  options.speculation.is_on = false;  // nothing is generated
  options.device = Device::kCpu;
  options.context = std::min(kChunkTokens, files.info.context);
  Placement placement = place(describe_model(*runnable), options);
  if (placement.shared) {  // whose experts would be quantised at every fetch
    runnable = hub::open(files.path, "", hub::kNoProjector);
    placement = place(describe_model(*runnable), options);
  }
  on_chunk(0);
  for (auto& [tensor, importance] :
       measure_importance(*runnable, *files.text.tokenizer, chunks, std::move(placement.backend), on_chunk,
                          placement.shared))
    files.checkpoint->set_importance(tensor, std::move(importance));
}

void tell_of_losses(const ModelFiles& files, const ConvertFlags& flags, bool is_gguf) {
  if (is_gguf && has_preset(files.modelfile))
    tell("a GGUF file cannot hold the stored system prompt, messages and parameters; a .tgate keeps them");
  for (const auto& [kind, read] : files.checkpoint->fitted())
    tell(fmt::format("the file will not hold the fitted {}", printable(kind)));
  if (const std::string obstacle = head_obstacle(*files.checkpoint, files.info); !obstacle.empty())
    tell("the model's multi-token head is left out: " + obstacle);
  else if (is_gguf && files.checkpoint->has_multi_token_head())
    tell("the GGUF file will not hold the model's multi-token head; a .tgate keeps it");
  if (!files.preset.image_obstacle.empty() && flags.model.projector != hub::kNoProjector)
    tell("the file will not read images: " + files.preset.image_obstacle);
}

std::string size_of(const fs::path& file) { return format_bytes(static_cast<int64_t>(fs::file_size(file))); }

}  // namespace

void convert(const ConvertFlags& flags) {
  const std::string ending = lower(fs::path(flags.output).extension().string());
  const bool is_gguf = ending == ".gguf";
  if (!is_gguf && ending != ".tgate")
    fail("cannot tell the format of {}: it must end in .gguf or .tgate", flags.output);

  ModelFiles files =
      open_model(flags.model.name, flags.model.quant, download_progress(), flags.model.projector);
  refuse_adapter(files, "turing convert");
  const std::vector<fs::path> inputs =
      inputs_of(*files.checkpoint, {files.path, flags.calibration.value_or("")});
  AtomicFile file(flags.output, inputs);
  const fs::path mmproj_path = hub::namesake_projector(flags.output);
  std::optional<AtomicFile> mmproj;
  // Only a pair is replaced by a pair. Else that file would be lost, or pass for the new model's.
  if (is_gguf && is_present(mmproj_path) && !(files.info.vision && is_present(flags.output)))
    fail("{} exists, and would go with {}; remove it, or choose another name", mmproj_path.string(),
         flags.output);
  if (is_gguf && files.info.vision) mmproj.emplace(mmproj_path, inputs);
  if (flags.calibration) file.reserve(files.info.weight_bytes);  // so that a full disk shows before that work

  fs::path writing = flags.output;
  int shown = -1;
  const auto on_progress = [&](double share) {
    const int percent = static_cast<int>(100 * share);
    if (std::exchange(shown, percent) != percent)
      show_status(fmt::format("{:3}% of {}", percent, writing.string()));
  };
  const int threads = flags.model.runtime.threads > 0 ? flags.model.runtime.threads : usable_cores();
  const Conversion conversion{files.path,  *files.checkpoint,           files.text, files.modelfile, threads,
                              on_progress, short_name(flags.model.name)};
  if (is_gguf && flags.calibration) check_gguf_export(conversion);
  if (mmproj) check_mmproj_export(conversion);
  tell_of_losses(files, flags, is_gguf);
  if (flags.calibration) measure_importance_of(files, flags);
  (is_gguf ? export_gguf : write_tgate)(conversion, file);
  if (mmproj) {
    writing = mmproj_path;
    export_mmproj(conversion, *mmproj);
    file.flush();
    mmproj->commit();
    print(fmt::format("wrote {}: {}\n", mmproj_path.string(), size_of(mmproj_path)));
  }
  file.commit();
  print(fmt::format("wrote {}: {}, {}\n", flags.output, size_of(flags.output),
                    hub::open(flags.output)->describe()));
}

}  // namespace turing::cli
