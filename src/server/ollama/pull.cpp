#include <atomic>
#include <nlohmann/json.hpp>

#include "base/text.hpp"
#include "hub/hub.hpp"
#include "hub/name.hpp"
#include "hub/ollama_store.hpp"
#include "server/disclosure.hpp"
#include "server/effort.hpp"
#include "server/ollama/handlers.hpp"
#include "server/ollama/parameters.hpp"

namespace turing::server::ollama {
namespace {

constexpr int kMaxPulls = 4;
constexpr int kRetrySeconds = 30;
constexpr std::chrono::milliseconds kLineInterval{100};

// One of the downloads that may run at once.
class PullPermit {
 public:
  PullPermit() {
    if (++running <= kMaxPulls) return;
    --running;
    throw try_later(429, fmt::format("{} downloads are running, which is the limit", kMaxPulls),
                    kRetrySeconds);
  }
  PullPermit(const PullPermit&) = delete;
  PullPermit& operator=(const PullPermit&) = delete;
  ~PullPermit() { --running; }

 private:
  static inline std::atomic<int> running = 0;
};

// The first line waits for the hub's answer, so that a wrong name still gets an HTTP error.
class ProgressWriter {
 public:
  ProgressWriter(Call& call, bool is_streamed) : call_(call) {
    if (is_streamed) call.stream(Framing::kJsonLines, [this] { call_.send(line_); });
  }
  ProgressWriter(const ProgressWriter&) = delete;
  ProgressWriter& operator=(const ProgressWriter&) = delete;

  // Throws once the client has left, which stops the download.
  void report(std::string_view model, const hub::Progress& progress) {
    call_.heed_client();
    if (progress.file == file_ && progress.done < progress.total && Clock::now() < next_line_) return;
    file_ = progress.file;
    next_line_ = Clock::now() + kLineInterval;
    const std::string digest = digest_of(fmt::format("{} {}", model, progress.file));
    send({{"status", "pulling " + digest.substr(0, 12)},
          {"digest", "sha256:" + digest},
          {"total", progress.total},
          {"completed", progress.done}});
  }

  void finish() {
    for (const char* status : {"verifying sha256 digest", "writing manifest", "success"}) {
      send({{"status", status}});
    }
    if (!call_.is_streamed()) call_.reply(line_);
  }

 private:
  void send(Json line) {
    const Json previous = std::exchange(line_, std::move(line));
    if (!call_.is_streamed()) return;
    if (!call_.has_begun()) call_.send(previous);
    call_.send(line_);
  }

  Call& call_;
  Json line_{{"status", "pulling manifest"}};
  std::string file_;
  Clock::time_point next_line_;
};

// Ollama's own models live under "library".
bool is_hub_id(std::string_view name) { return hub::try_parse_name(name) && !name.starts_with("library/"); }

bool is_in_ollamas_store(const Catalog& catalog, std::string_view name) {
  const std::optional<ModelName> model = catalog.find_exactly(name);
  return model && hub::ollama::is_manifest(model->path);
}

// Clients pull before they use a model, so a name that the operator gave one needs no download to succeed.
void require_served(const Catalog& catalog, const std::string& name) {
  try {
    catalog.find(name);
  } catch (const Problem&) {
    throw Problem(
        400, fmt::format("'{}' is not a Hugging Face id, and this server does not download from Ollama's "
                         "library. Find the model on huggingface.co and pull it as hf.co/ORG/REPO or "
                         "hf.co/ORG/REPO:QUANT, such as hf.co/Qwen/Qwen3-0.6B-GGUF:Q8_0",
                         printable(name)));
  }
}

// "org/high" may be a repository, so an effort has to follow a whole name.
std::string without_effort(const Catalog& catalog, const std::string& name) {
  std::string_view stem = name;
  return take_effort(stem) && (is_hub_id(stem) || catalog.find_exactly(stem)) ? std::string(stem) : name;
}

void download(const std::string& name, ProgressWriter& writer) {
  const PullPermit permit;
  try {
    hub::pull(name, [&](const hub::Progress& progress) { writer.report(name, progress); });
  } catch (const Problem&) {
    throw;
  } catch (const Error& error) {
    throw Error(without_folders(error.what()));
  }
}

}  // namespace

void pull(Call& call) {
  const Catalog& catalog = call.services().catalog;
  const std::string name = without_effort(catalog, read_model_name(call.body()));
  ProgressWriter writer(call, call.body().get<bool>("stream").value_or(true));
  is_hub_id(name) && !is_in_ollamas_store(catalog, name) ? download(name, writer)
                                                         : require_served(catalog, name);
  writer.finish();
}

}  // namespace turing::server::ollama
