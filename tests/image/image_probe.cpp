// Answers each line of JSON on standard input with one on standard output, which the bytes of its "bitmaps"
// follow.
#include <chrono>
#include <future>
#include <iostream>
#include <nlohmann/json.hpp>

#include "base/file.hpp"
#include "base/platform.hpp"
#include "image/document.hpp"
#include "image/processor.hpp"
#include "image/resample.hpp"
#include "runtime/runtime.hpp"

namespace {

using namespace turing;

class Probe {
 public:
  explicit Probe(Json ask) : ask_(std::move(ask)) {
    for (const std::string path : ask_["files"]) {
      const std::string name = std::filesystem::path(path).filename();
      files_.push_back({name, read_file(path, 1 << 28), ask_.contains("coarse")});
    }
  }

  void answer() {
    try {
      ask_.contains("at_once") ? race() : ask_.contains("model") ? prompt() : decode();
    } catch (const TooLong& error) {
      reply_ = {{"error", error.what()}, {"tokens", error.tokens}};
    } catch (const Error& error) {
      reply_ = {{"error", error.what()}};
    }
    reply_["memory"] = resident_memory();
    std::cout << reply_.dump() << '\n' << (reply_.contains("error") ? "" : pixels_) << std::flush;
  }

 private:
  void add(const Bitmap& bitmap) {
    reply_["bitmaps"].push_back({bitmap.height, bitmap.width, 3});
    pixels_.append(reinterpret_cast<const char*>(bitmap.rgb.data()), bitmap.rgb.size());
  }

  void decode() {
    image::PdfLimits limits;
    if (ask_.contains("limits")) {
      const Json& given = ask_["limits"];
      limits = {given.value("page_milliseconds", limits.page_milliseconds),
                given.value("wall_milliseconds", limits.wall_milliseconds),
                given.value("total_seconds", limits.total_seconds), given.value("bytes", limits.bytes)};
    } else {
      validate(files_[0]);
    }
    image::PdfReader pdf_reader(limits);
    const image::Document document(files_[0].bytes, pdf_reader);
    for (int index = 0; index < document.pages(); ++index) {
      const image::Page page = document.page(index, [](image::Points) { return 1.0; });
      if (ask_.contains("header_only")) continue;
      const Bitmap picture = image::decode(page);
      const image::Size size{ask_.value("width", picture.width), ask_.value("height", picture.height)};
      add(resample(picture, {page.size}, size, static_cast<image::Filter>(ask_.value("filter", 1))));
    }
  }

  // Reads no weights, and keeps the last model.
  const Prompter& prompter() const {
    static std::optional<Prompter> kept;
    static Json key;
    const Json wanted = {ask_["model"], ask_.value("template", ""), ask_.value("context", 100'000)};
    if (wanted == key) return *kept;
    ModelFiles files = open_model(ask_["model"].get<std::string>());
    files.text.chat_template = ask_.value("template", files.text.chat_template);
    const auto& vision = files.info.vision;
    kept.emplace(std::move(files.text), files.defaults, wanted[2], Preset(),
                 vision ? image::make_processor(files.checkpoint->settings(), *vision) : nullptr);
    key = wanted;
    return *kept;
  }

  Request request_from(const Prompter& prompter) const {
    if (ask_.contains("text")) return prompter.complete(ask_["text"].get<std::string>(), files_);
    return prompter.chat({.messages = ask_["messages"],
                          .continue_final_message = ask_.contains("continues"),
                          .images = files_});
  }

  void prompt() {
    const auto start = std::chrono::steady_clock::now();
    const Request request = ask_.contains("runs") ? run() : request_from(prompter());
    reply_["seconds"] = std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
    reply_["ids"] = request.prompt;
    for (const auto& [position, tile] : request.tiles) {
      reply_["positions"].push_back(position);
      reply_["digests"].push_back(tile->digest);
      add(tile->pixels);
    }
  }

  // Each file on a thread of its own. An outcome is the last tile's digest, or an error.
  void race() {
    std::vector<std::future<Json>> outcomes;
    outcomes.reserve(files_.size());
    for (const ImageFile& file : files_) {
      outcomes.push_back(std::async(std::launch::async, [&file, &shared = prompter()]() -> Json {
        try {
          return shared.tiles_of(file).back()->digest;
        } catch (const Error& error) {
          return error.what();
        }
      }));
    }
    for (auto& outcome : outcomes) reply_["outcomes"].push_back(outcome.get());
  }

  Request run() {
    Runtime runtime(open_model(ask_["model"].get<std::string>()), {.threads = 1});
    Request request = request_from(runtime.prompter());
    request.max_tokens = 1;
    request.logprobs = kMaxLogprobs;
    runtime.engine().submit(request);
    while (!runtime.engine().idle()) {
      for (const Event& event : runtime.engine().step()) {
        const auto* sampled = event.as<Sampled>();
        if (sampled == nullptr || !sampled->score) continue;
        for (const auto [token, logprob] : sampled->score->likeliest)
          reply_["likeliest"].push_back({token, logprob});
      }
    }
    return request;
  }

  Json ask_;
  std::vector<ImageFile> files_;
  Json reply_;
  std::string pixels_;
};

}  // namespace

int main() {
  for (std::string line; std::getline(std::cin, line);) Probe(parse_json(line, "the request")).answer();
}
