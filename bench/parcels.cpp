// Times taking a prefix out of an engine and putting it back, in each code, against computing it.
#include <algorithm>
#include <cmath>

#include "base/file.hpp"
#include "engine/parcels/transfer.hpp"
#include "runtime/runtime.hpp"

namespace {

using namespace turing;

// The best of that many tries.
double seconds_of(int tries, FunctionRef<void(int)> work) {
  double best = INFINITY;
  for (int attempt = 0; attempt < tries; ++attempt) {
    const double start = steady_seconds();
    work(attempt);
    best = std::min(best, steady_seconds() - start);
  }
  return best;
}

void run(const char* model, const char* text, int count, int threads, std::span<char*> codes) {
  Runtime runtime(open_model(model), {.threads = threads, .context = count});
  Engine& engine = runtime.engine();
  const std::unique_ptr<Checkpoint> checkpoint = open_model(model).checkpoint;
  const ModelStamp stamp = stamp_model(*checkpoint, runtime.info(), count, model);
  std::vector<Token> tokens = runtime.prompter().tokenizer().encode_prompt(read_file(text, 1 << 26));
  if (std::ssize(tokens) < count) fail("the text has only {} tokens", tokens.size());
  tokens.resize(count);

  engine.submit({.prompt = tokens, .max_tokens = 0});
  const double reading = seconds_of(1, [&](int) {
    while (!engine.idle()) engine.step();
  });
  const std::string exact = engine.cached_pages().take_out(tokens, {stamp});
  const auto size = static_cast<double>(exact.size());
  fmt::print("{}: {} tokens are read in {:.2f} s. Speeds are in MB of exact pages a second.\n",
             engine.device(), count, reading);

  const auto measure = [&](const ColdCode* code) {
    const std::string name = code != nullptr ? code->name() : kExactCode;
    engine.cached_pages().put_in(open_parcel(exact), {stamp});
    std::string bytes;
    const double out = seconds_of(5, [&](int) {
      bytes = engine.cached_pages().take_out(tokens, {stamp, code});
    });
    const double in = seconds_of(5, [&](int attempt) {
      engine.cached_pages().put_in(open_parcel(bytes),
                                   {stamp, code, fmt::format("{} {}", name, attempt), true});
    });
    const auto own = static_cast<double>(bytes.size());
    fmt::print("{:<10} {:7.2f} MB {:5.1f}%   out {:6.1f} ms {:6.0f} MB/s   in {:6.1f} ms {:6.0f} MB/s\n",
               name, own / 1e6, 100 * own / size, out * 1e3, size / out / 1e6, in * 1e3, size / in / 1e6);
  };
  measure(nullptr);
  for (const char* name : codes) {
    const ColdCode code = read_cold_code(*checkpoint, runtime.info(), name);
    measure(&code);
  }
}

}  // namespace

int main(int count, char** arguments) try {
  if (count < 5) fail("usage: parcel_bench MODEL TEXT TOKENS THREADS [CODE...]");
  run(arguments[1], arguments[2], std::stoi(arguments[3]), std::stoi(arguments[4]),
      {arguments + 5, arguments + count});
} catch (const std::exception& error) {
  fmt::print(stderr, "{}\n", error.what());
  return 1;
}
