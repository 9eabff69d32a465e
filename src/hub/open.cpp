// A located model's checkpoint, with the projector that belongs to it.
#include <set>

#include "formats/checkpoint.hpp"
#include "hub/hub.hpp"
#include "hub/ollama_store.hpp"
#include "hub/projectors.hpp"
#include "hub/spelling.hpp"
#include "models/model.hpp"

namespace turing::hub {
namespace {

namespace fs = std::filesystem;

// The GGUF files that may bear on the choice, by their whole paths.
Listing neighbours_of(const fs::path& model) {
  Listing listing;
  std::error_code unreadable;
  const fs::path home = home_of(model);
  std::set folders{model.parent_path(), home};
  for (fs::directory_iterator at(home, unreadable), end; at != end; at.increment(unreadable)) {
    if (home_of(at->path() / model.filename()) == home) folders.insert(at->path());
  }
  for (const fs::path& folder : folders) {
    for (fs::directory_iterator at(folder, unreadable), end; at != end; at.increment(unreadable)) {
      if (upper(at->path().extension().string()) == ".GGUF") listing[at->path()] = {};
    }
  }
  return listing;
}

// Empty if there is none.
fs::path projector_beside(const fs::path& weights) {
  const fs::path model = fs::absolute(weights).lexically_normal();
  const ProjectorChoice choice = choose_projector(neighbours_of(model), model);
  if (choice.path.empty() && !choice.doubt.empty()) {
    fail("{} could belong to another model in its folder; give it with --mmproj, or name it {}",
         printable(fs::path(choice.doubt).filename().string()),
         printable(namesake_projector(model).filename().string()));
  }
  return choice.path;
}

// The cause may reach a server's clients, so it names no folder.
void add_checked(Checkpoint& checkpoint, const fs::path& projector) {
  try {
    checkpoint.add_projector(projector);
    describe_model(checkpoint);
  } catch (const Error& error) {
    const std::string name = printable(projector.filename().string());
    std::string cause = error.what();
    if (const size_t at = cause.find(projector.string()); at != std::string::npos)
      cause.replace(at, projector.string().size(), name);
    checkpoint.drop_vision("");
    describe_model(checkpoint);  // whose own faults are not the projector's
    fail("cannot use the projector {}: {}", name, cause);
  }
}

}  // namespace

std::unique_ptr<Checkpoint> open(const fs::path& located, std::string_view quant,
                                 std::string_view projector) {
  const bool is_stored = ollama::is_manifest(located);
  const ollama::Layers layers = is_stored ? ollama::read_layers(located) : ollama::Layers{located};
  std::unique_ptr<Checkpoint> checkpoint = open_checkpoint(layers.weights, quant);
  const bool is_gguf = checkpoint->gguf_metadata() != nullptr && checkpoint->text_files().empty();
  if (projector == kNoProjector) {
    checkpoint->drop_vision("its encoder was left out by --mmproj none");
  } else if (!projector.empty()) {
    if (!is_gguf) fail("--mmproj is for a GGUF model; other formats hold their own encoder");
    add_checked(*checkpoint, projector);
  } else if (is_gguf) {
    try {
      if (checkpoint->settings().has("vision_family")) {
        describe_model(*checkpoint);
      } else if (const fs::path found = is_stored ? layers.projector : projector_beside(located);
                 !found.empty()) {
        add_checked(*checkpoint, found);
      }
    } catch (const Error& error) {
      checkpoint->drop_vision(error.what());
    }
  }
  return checkpoint;
}

}  // namespace turing::hub
