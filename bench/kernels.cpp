// Times the CPU back end's products and attention alone. Usage: kernel_bench [THREADS [TYPE]]
#include <algorithm>
#include <chrono>
#include <numeric>
#include <string>
#include <vector>

#include "base/error.hpp"
#include "compute/cpu/cpu_backend.hpp"
#include "support/random_weights.hpp"

namespace turing {
namespace {

// Llama-3.2-1B's shape.
constexpr int kWidth = 2048, kHidden = 8192, kKeyHeads = 8, kHeadWidth = 64;
constexpr int kMaxRows = 512, kContext = 8192;
constexpr int64_t kUncachedBytes = 600 << 20;

double median_seconds(FunctionRef<void()> work) {
  std::vector<double> times;
  for (int run = 0; run < 9; ++run) {
    const auto start = std::chrono::steady_clock::now();
    work();
    times.push_back(std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count());
  }
  std::ranges::sort(times);
  return times[times.size() / 2];
}

void time_products(int threads, const ElementInfo& element) {
  const auto backend = make_cpu_backend(threads);
  const MatrixSource sources[] = {random_matrix(element.type, kHidden, kWidth, 1),
                                  random_matrix(element.type, kWidth, kHidden, 2)};
  std::vector<std::unique_ptr<Matrix>> matrices(kUncachedBytes / sources[0].bytes());
  for (size_t i = 0; i < matrices.size(); ++i) matrices[i] = backend->load(sources[i % 3 / 2]);
  backend->reserve({kMaxRows, 1, 1, kContext});
  std::vector<float> input = random_floats(size_t{kMaxRows} * kHidden, 3), output(input.size());

  fmt::print("{:5}", element.name);
  for (const int tokens : {1, 2, 4, 8, 16, kMaxRows}) {
    const size_t count = tokens == kMaxRows ? 3 : matrices.size();
    const double seconds = median_seconds([&] {
      for (const auto& matrix : std::span(matrices).first(count)) {
        backend->multiply({output.data(), tokens, matrix->rows}, {input.data(), tokens, matrix->columns},
                          {matrix.get()}, Write::kReplace);
      }
    });
    if (tokens < kMaxRows) {
      fmt::print(" | {}: {:4.1f} GB/s", tokens, count * sources[0].bytes() / seconds / 1e9);
    } else {
      fmt::print(" | {}: {:4.0f} GOP/s\n", tokens, 2e-9 * count * kWidth * kHidden * tokens / seconds);
    }
  }
}

void time_attention(int threads, int rows, int context, int layers) {
  const auto backend = make_cpu_backend(threads);
  backend->reserve({kContext, 1, 1, kContext});
  std::vector<int32_t> counting(context);
  std::iota(counting.begin(), counting.end(), 0);
  std::vector<float> input = random_floats(size_t{kContext} * kWidth, 1), output(input.size());
  std::vector<std::unique_ptr<KvPages>> caches(layers);
  for (auto& cache : caches) {
    cache = backend->allocate_pages({kKeyHeads, kHeadWidth, context / kPageTokens});
    const Rows keys{input.data(), context, kKeyHeads * kHeadWidth};
    backend->store(*cache, keys, keys, {.slots = counting});
  }
  const SequenceRows sequence[] = {{0, rows, 0}};
  const Batch batch{.positions = std::span(counting).last(rows), .sequences = sequence, .pages = counting};
  const double seconds = median_seconds([&] {
    for (const auto& cache : caches) {
      backend->attend({{output.data(), rows, kWidth}, {input.data(), rows, kWidth}, *cache, 0.125F}, batch);
    }
  });
  fmt::print("attention, {} of {} positions: {:.1f} GB/s, {:.0f} GFLOP/s\n", rows, context,
             4e-9 * layers * context * kKeyHeads * kHeadWidth / seconds,
             4e-9 * layers * rows * (context - (rows - 1) / 2.0) * kWidth / seconds);
}

}  // namespace
}  // namespace turing

int main(int argc, char** argv) {
  using namespace turing;
  const int threads = argc > 1 ? std::stoi(argv[1]) : 2;
  const std::string only = argc > 2 ? argv[2] : "";
  for (const ElementInfo& element : kElementTypes) {
    if (only.empty() || only == element.name) time_products(threads, element);
  }
  if (only.empty() || only == "attention") {
    time_attention(threads, 1, kContext, 16);
    time_attention(threads, kMaxRows, kMaxRows, 8);
    time_attention(threads, kMaxRows, kContext, 1);
    const auto backend = make_cpu_backend(threads);
    const Ceilings ceilings = backend->measure_ceilings();
    fmt::print("{}: {:.1f} GB/s, {:.0f} int8 GOP/s, {:.0f} GFLOP/s\n", backend->describe(),
               ceilings.read_bytes_per_second / 1e9, ceilings.int8_operations_per_second / 1e9,
               ceilings.float_operations_per_second / 1e9);
  }
}
